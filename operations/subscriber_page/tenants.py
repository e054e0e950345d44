"""The tenant as its subscribers see it. It is read from the ledger, so that a page never queries a source for it."""

from contextlib import suppress

from msgspec import Struct

from config.branding import is_logo_url
from config.settings import DEFAULT_NAME
from core.addresses import parse_mailbox
from core.errors import ProjectError
from ledger.admin.project_state import select_stored_tenants
from ledger.db.connection import Transaction
from ledger.runs.snapshots import fetch_frozen_editions
from ledger.runs.store import fetch_runs
from reports.models.edition import Edition
from reports.models.serialization import decode_msgpack
from reports.project import Project
from reports.rendering.loading.assets import read_logo
from reports.tenants import Tenant, build_tenant

_MAX_LUMINANCE_UNDER_WHITE_TEXT = 0.183  # a contrast ratio of 4.5 (WCAG 2)
_BUTTON_SHADES = (1.0, 0.9, 0.8)


class Brand(Struct, frozen=True, kw_only=True):
    """The template variable `tenant`."""

    name: str
    logo: str | None  # a URL
    colour: str
    button_colour: str
    button_text_colour: str


def load_tenant(transaction: Transaction, project: Project, tenant_id: str) -> Tenant:
    """Return the tenant as a scheduler last stored it, or else as its latest run froze it, or else the defaults."""
    if stored_tenants := select_stored_tenants(transaction, [tenant_id]):
        return build_tenant(project.settings, tenant_id, decode_msgpack(stored_tenants[0].fields))
    run_ids = [run.id for run in fetch_runs(transaction, tenants=[tenant_id], limit=1)]
    if frozen_edition := next(iter(fetch_frozen_editions(transaction, run_ids).values()), None):
        return build_tenant(project.settings, tenant_id, Edition.from_bytes(frozen_edition).tenant)
    return build_tenant(project.settings, tenant_id, {"timezone": project.settings.timezone})


def get_tenant_timezone(project: Project, tenant: Tenant) -> str:
    return tenant.timezone if tenant.has_valid_timezone else project.settings.timezone


def get_tenant_locale(project: Project, tenant: Tenant) -> str:
    return tenant.branding.get("locale") or project.settings.mail.locale


def build_brand(project: Project, tenant: Tenant | None) -> Brand:
    """Return the brand of `tenant`, or that of the project if there is none."""
    mail_settings = project.settings.mail
    branding = (tenant and tenant.branding) or mail_settings.resolve_tenant_branding({})
    name = str(tenant.fields["name"]) if tenant else DEFAULT_NAME
    if name == DEFAULT_NAME and mail_settings.sender:
        sender_name, sender_address = parse_mailbox(mail_settings.sender)
        name = sender_name or sender_address
    colour = str(branding["colour"])
    button_colour, button_text_colour = _select_button_colours(colour)
    return Brand(
        name="" if name == DEFAULT_NAME else name,
        logo=_build_logo_url(project, branding["logo"]),
        colour=colour,
        button_colour=button_colour,
        button_text_colour=button_text_colour,
    )


def _build_logo_url(project: Project, logo: str | None) -> str | None:
    if logo and is_logo_url(logo):
        return logo
    with suppress(ProjectError):  # the tenant's runs report a missing file, and the page must still work
        if image := read_logo(project.root, logo):
            return image.to_data_url()
    return None


def _select_button_colours(colour: str) -> tuple[str, str]:
    """Return a background and a legible text colour: white on `colour` or a slightly darker shade, or else black."""
    for shade in _BUTTON_SHADES:
        rgb = bytes(round(value * shade) for value in bytes.fromhex(colour.removeprefix("#")))
        if _compute_luminance(rgb) <= _MAX_LUMINANCE_UNDER_WHITE_TEXT:
            return f"#{rgb.hex()}", "#ffffff"
    return colour, "#000000"


def _compute_luminance(rgb: bytes) -> float:
    channels = (value / 255 for value in rgb)
    red, green, blue = (value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)
