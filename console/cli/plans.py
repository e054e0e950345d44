"""What the commands that apply a plan share: listing its mails, and confirming it by prompt or by fingerprint."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from typer import Option

from console.cli.output import confirm_action, print_hint, print_line, print_table
from core.text import format_count
from operations.plans.consequences import merge_consequences
from operations.plans.manifest import MailWindow, Plan, PlanManifest, build_manifest

_MAX_SIMILAR_NOTE_COUNT = 3
_QUANTITY_PATTERN = re.compile(r"\d[\d,]*(?: \w+)?")  # includes the noun, whose plural depends on the number

ListMailsOption = Annotated[bool, Option("--list", description="List who gets which mail.")]
FingerprintOption = Annotated[
    str | None,
    Option("--fingerprint", description="Apply without a prompt, but only if the plan still has this fingerprint."),
]


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The command-line options that control how a plan is shown and confirmed."""

    list_mails: bool
    expected_fingerprint: str | None
    skip_confirmation: bool
    as_json: bool

    def build_manifest(self, plan: Plan) -> PlanManifest | None:
        """Return the manifest, or None if nobody would read it: hashing a large plan's content takes time."""
        if self.skip_confirmation and not self.list_mails and self.expected_fingerprint is None:
            return None
        return build_manifest(plan, MailWindow(limit=None if self.list_mails else 0))

    def confirm_plan(self, plan: Plan, manifest: PlanManifest | None, action_label: str) -> bool:
        """Print the manifest, and return True if `plan` may be applied. Raise `PlanChangedError`."""
        if manifest and not self.as_json:
            _print_manifest(manifest, has_changes=plan.has_changes)
        if not plan.has_changes:
            return False
        if manifest and self.expected_fingerprint is not None:
            manifest.require_fingerprint(self.expected_fingerprint)
            return True
        return confirm_action(f"{action_label}?", skip_confirmation=self.skip_confirmation, as_json=self.as_json)

    def build_json(self, summary: object, manifest: PlanManifest | None) -> dict[str, Any]:
        """Return the keys of `summary`, with `fingerprint` and, if they were requested, `mails`."""
        output: dict[str, Any] = msgspec.to_builtins(summary) | {"fingerprint": manifest and manifest.fingerprint}
        return output | {"mails": manifest.mails} if manifest and self.list_mails else output


def print_notes(notes_by_run: Iterable[tuple[str, Iterable[str]]]) -> None:
    """Print each note after its run's name. Of the notes that differ only in their numbers, print the first few."""
    lines_by_kind: defaultdict[str, list[str]] = defaultdict(list)
    for run_name, notes in notes_by_run:
        for note in notes:
            lines_by_kind[_QUANTITY_PATTERN.sub("", note)].append(f"{run_name}: {note}")
    for lines in lines_by_kind.values():
        for line in lines[:_MAX_SIMILAR_NOTE_COUNT]:
            print_line(line)
        if omitted_count := len(lines[_MAX_SIMILAR_NOTE_COUNT:]):
            print_line(f"... and {format_count(omitted_count, 'similar note')}, which --json lists.")


def print_consequences(consequences_by_run: Collection[Iterable[str]]) -> None:
    for consequence in merge_consequences(consequences_by_run):
        print_line(consequence, "yellow")


def _print_manifest(manifest: PlanManifest, *, has_changes: bool) -> None:
    if manifest.mails:
        rows = (
            (
                mail.report,
                mail.tenant,
                mail.period,
                mail.subscriber,
                mail.format_recipient(mail.address),
                mail.kind,
                mail.content,
            )
            for mail in manifest.mails
        )
        print_table(("Report", "Tenant", "Period", "Subscriber", "Address", "Mail", "Content"), rows, indent="  ")
    if has_changes:
        print_line(f"Fingerprint: {manifest.fingerprint}")
    if manifest.mail_count and not manifest.mails:
        print_hint("--list shows who gets which mail.")
