"""The catalog of sentences, and the titles and periods in them."""

from string import Formatter

from ledger.models import UnsentCause
from operations.lookup.explanations import UNSENT_CAUSE_EXPLANATIONS
from operations.lookup.sentences import load_catalog
from tests.operations.lookup.helpers import send_period
from tests.support.project import REPORT_DATE


def list_placeholders(phrases):
    return {key: {name for _, name, _, _ in Formatter().parse(text) if name} for key, text in phrases.items()}


def test_every_language_has_every_sentence_with_the_same_placeholders():
    catalog = load_catalog()
    assert set(catalog) == {"en", "de", "es", "fr", "ja"}
    for phrases in catalog.values():
        assert list_placeholders(phrases) == list_placeholders(catalog["en"])


def test_every_unsent_cause_has_a_clause():
    assert {UNSENT_CAUSE_EXPLANATIONS[cause][0] for cause in UnsentCause} <= set(load_catalog()["en"])


def test_sentence_has_the_title_and_language_of_the_subscriber_and_no_server_text(sqlite_project):
    project = sqlite_project
    project.configure_report(title="Daily shipments", titles={"de": "Sendungen"})
    project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT tenant, id, id AS owner, email, name, CASE id WHEN 1 THEN 'de-AT' WHEN 2 THEN 'ja' ELSE 'nl' END "
        "AS locale FROM sellers WHERE tenant = :tenant",
    )
    project.add_sellers(3)
    project.relay.on_rcpt = {"s1@acme.test": "550 5.1.1 No such user"}.get
    send_period(project, REPORT_DATE)

    status = project.lookup_delivery("1")
    assert status["answer"] == (
        "The report “Daily shipments” for 3 November 2025 (Seller 1) was not sent to s1@acme.test, "
        "because the mail server refused it."
    )
    assert status["translation"]["text"] == (
        "Der Bericht „Sendungen“ für 3. November 2025 (Seller 1) wurde nicht an s1@acme.test gesendet, "
        "weil der Mailserver die Annahme verweigert hat."
    )
    assert project.lookup_delivery("2")["translation"]["text"].startswith("2025年11月3日のレポート「Daily shipments」")
    assert project.lookup_delivery("3")["translation"] is None
