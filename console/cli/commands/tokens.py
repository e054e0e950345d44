"""The `token` commands, which manage access to the console and the API."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from config.fields import parse_duration
from console.cli.help_format import CommandGroup, HelpPanel
from console.cli.options import (
    IgnoredYesOption,
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    build_cli_actor,
    forward_project_directory,
    open_project_context,
)
from console.cli.output import print_hint, print_json, print_line, print_table
from console.servers import build_console_url, build_sign_in_url
from core.datetimes import format_timestamp
from core.errors import InvalidRequestError
from ledger.admin.tokens import Token, select_tokens
from operations.auth.tokens import ROLE_PERMISSIONS, Permission, Role, create_token, revoke_token

token_app = typer.Typer(cls=CommandGroup, no_args_is_help=True)
app = typer.Typer()
app.add_typer(
    token_app,
    name="token",
    rich_help_panel=HelpPanel.SETUP,
    epilog="Example: reportfan token create ana --role support",
)

_ROLE_HELP = (
    "`support` reads and resends, `operator` also remediates, `monitor` reads /metrics, `emit` posts events, "
    "`application` manages subscriptions and creates links for subscribers."
)

TokenNameArgument = Annotated[
    str, typer.Argument(metavar="NAME", description="The token's name, which the audit log records as the actor.")
]


@token_app.callback()
def apply_group_options(typer_context: typer.Context, project_directory: ProjectDirectoryOption = Path()) -> None:
    """Create, list and revoke access tokens for the console and the API."""
    forward_project_directory(typer_context, project_directory)


@token_app.command("create", epilog="Example: reportfan token create ana --role support --tenant berlin --expires 90d")
def create_access_token(
    name: TokenNameArgument,
    role: Annotated[Role, typer.Option("--role", description=_ROLE_HELP)] = Role.SUPPORT,
    tenants: Annotated[
        list[str] | None, typer.Option("--tenant", description="Restrict the token to this tenant. Repeatable.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option("--expires", metavar="DURATION", description="The token's lifetime, such as 90d.")
    ] = None,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Create a token and print its secret, which cannot be shown again."""
    try:
        lifetime = None if expires is None else parse_duration(expires)
    except ValueError as error:
        raise InvalidRequestError(f"--expires: {error}.") from None
    with open_project_context(project_directory) as context:
        token, secret = create_token(context, name, role, tenants or None, lifetime, build_cli_actor(reason))
    can_sign_in = Permission.READ in ROLE_PERMISSIONS[role]
    sign_in_url = build_sign_in_url(build_console_url(context.project.settings.web), secret) if can_sign_in else None
    if as_json:
        print_json(msgspec.to_builtins(token) | {"token": secret, "sign_in": sign_in_url})
        return
    print_line(secret)
    print_hint(f"That is the {role} token of {name}. It is stored only as a hash, so it cannot be shown again.")
    if sign_in_url:
        print_hint(f"Sign in at {sign_in_url}")


@token_app.command("list", epilog="Example: reportfan token list")
def show_tokens(as_json: JsonOption = False, project_directory: ProjectDirectoryOption = Path()) -> None:
    """List the tokens, without their secrets."""
    with open_project_context(project_directory) as context:
        tokens, now = context.ledger.read(select_tokens), context.ledger.get_current_time()
    if as_json:
        print_json(tokens)
    elif tokens:
        rows = [
            (
                token.name,
                token.role,
                ", ".join(token.tenants or ["all"]),
                format_timestamp(token.created_at),
                _format_token_status(token, now),
            )
            for token in tokens
        ]
        print_table(("Name", "Role", "Tenants", "Created", "Status"), rows)
    else:
        print_line("There is no token. `reportfan token create NAME` creates one.")


@token_app.command("revoke", epilog='Example: reportfan token revoke ana --reason "left the team"')
def revoke_access_token(
    name: TokenNameArgument,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Revoke a token and its browser sessions, or end the single sign-on sessions of the person NAME."""
    with open_project_context(project_directory) as context:
        revoke_token(context.ledger, name, build_cli_actor(reason))
    print_line(f"The token and the sessions of {name} are revoked.", "green")


def _format_token_status(token: Token, now: datetime) -> str:
    if token.revoked_at:
        return f"revoked {format_timestamp(token.revoked_at)}"
    if token.expires_at:
        return f"{'valid until' if token.expires_at > now else 'expired'} {format_timestamp(token.expires_at)}"
    return "valid"
