"""Loading the stored choices that a read of a report's subscribers applies."""

from collections import defaultdict

from ledger.db.connection import Ledger
from ledger.runs.store import Run
from ledger.subscribers.choices import StoredChoice, select_choices
from reports.choices import list_offered_settings
from reports.definition import Report


def load_choices(ledger: Ledger | None, report: Report, tenant_id: str) -> list[StoredChoice]:
    """Return the choices of the tenant's subscribers. A report that offers none costs no query."""
    if ledger is None or not list_offered_settings(report.definition):
        return []
    return ledger.read(select_choices, tenant_id, report.id)


def load_chosen_settings(ledger: Ledger, run: Run) -> dict[str, list[str]]:
    """Return the names of the settings that each subscriber of the report and tenant of `run` has chosen."""
    settings: defaultdict[str, list[str]] = defaultdict(list)
    for choice in ledger.read(select_choices, run.tenant, run.report):
        settings[choice.subscriber].append(choice.setting)
    return dict(settings)
