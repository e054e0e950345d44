"""An edition of format 1 renders as it did, and the upgrade alone causes no correction."""

import pytest
from msgspec import structs

from reports.models.edition import Edition
from reports.rendering.loading import template_set
from tests.support.project import REPORT_DATE

FORMAT_1_PHRASES = {
    "en": {
        "more_rows": "{shown} of {count} rows are in the attached file.",
        "others": "Others",
        "unsubscribe": "Unsubscribe",
    }
}
PERCENT_CHART = "{{{{ bar_chart([{{'a': 'x', 'b': 0.2}}, {{'a': 'x', 'b': 0.3}}], 'a', 'b', 'percent'{}) }}}}"


@pytest.fixture
def send_format_1_mail(sqlite_project, monkeypatch):
    encode_edition = Edition.to_bytes

    def encode_format_1_edition(edition):
        return encode_edition(
            structs.replace(edition, subscriber_types={}, tenant=edition.tenant | {"name": "default"})
        )

    def send(body):
        sqlite_project.configure(tenants=None)
        sqlite_project.add_sellers(1, tenant="default")
        sqlite_project.write_file("reports/shipments/body.txt", body)
        with monkeypatch.context() as patch:
            patch.setattr(Edition, "to_bytes", encode_format_1_edition)
            patch.setattr(template_set, "_merge_translations", lambda directories: FORMAT_1_PHRASES)
            sqlite_project.replay_period()
        sqlite_project.run_worker_once()
        [mail] = sqlite_project.relay.mails
        return mail.text

    return send


def count_corrections(project):
    return project.run_cli_json("revise", "shipments", "--period", REPORT_DATE)["to_send"]


def test_default_tenant_name_and_built_in_phrase_cause_no_correction(sqlite_project, send_format_1_mail):
    text = send_format_1_mail("{{ tenant.name }}: {{ words.more_rows }}")
    assert text.startswith("default: ") and "attached file" in text
    assert count_corrections(sqlite_project) == 0

    sqlite_project.write_file("templates/words.toml", '[en]\nmore_rows = "Other rows"')
    assert count_corrections(sqlite_project) == 1


def test_percentages_of_one_label_are_still_summed(sqlite_project, send_format_1_mail):
    assert "50%" in send_format_1_mail(PERCENT_CHART.format(""))
    sqlite_project.write_file("reports/shipments/body.txt", PERCENT_CHART.format(", aggregate='sum'"))
    assert count_corrections(sqlite_project) == 0
