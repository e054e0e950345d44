"""Event reports under operator commands and configuration errors."""

from datetime import timedelta

from operations.authoring.preview import preview_mail
from scheduler.periods.selection import parse_selection
from tests.operations.events.helpers import (
    EVENT_KIND,
    build_shipment_event,
    configure_event_report,
    emit_to_project,
    get_mail_texts,
    get_run_states,
)

HOUR = timedelta(hours=1)


def get_finding_kinds(project):
    return [finding["kind"] for finding in project.run_cli_json("health")["findings"]]


def test_invalid_report_does_not_block_other_listeners_or_lose_events(project):
    configure_event_report(project, "audit")
    project.run_once()
    project.write_file("reports/audit/report.toml", "event = ")
    emit_to_project(project, build_shipment_event("a", partition="o1"), build_shipment_event("b", partition="o1"))
    project.run_once()
    project.run_once()
    assert len(get_mail_texts(project)) == 2
    assert set(get_run_states(project, "audit").values()) == {"failed"}
    assert get_finding_kinds(project) == ["project", "failed"]
    configure_event_report(project, "audit")
    project.run_once(HOUR)
    project.run_once(HOUR)
    assert get_mail_texts(project) == ["<a>[item-a]", "<b>[item-b]"] * 2


def test_event_without_listener_is_a_finding_and_replay_sends_it_once(project):
    emit_to_project(project, build_shipment_event("a", kind="order.paid"))
    project.run_once()
    assert get_finding_kinds(project) == ["unheard"]
    assert [(event["id"], event["state"]) for event in project.run_cli_json("events", "--unheard")] == [
        ("a", "unheard")
    ]
    assert project.lookup_delivery("s1@acme.test", "--period", "event:a")["reason"] == "event not heard"
    configure_event_report(project, event="order.paid")
    assert [project.replay_period(report="updates", period="event:a")["to_send"] for _ in range(2)] == [1, 0]
    project.run_once()
    assert (get_mail_texts(project), get_finding_kinds(project)) == (["<a>[item-a]"], [])


def test_unrouted_event_is_a_finding(sqlite_project):
    emit_to_project(sqlite_project, build_shipment_event("a"), now=-HOUR)
    assert get_finding_kinds(sqlite_project) == ["unrouted"]


def test_unknown_tenant_is_retried_and_excluded_tenant_is_cancelled(sqlite_project):
    sqlite_project.add_sellers(1, "zenith")
    configure_event_report(sqlite_project, "pilot", tenants="pilot.csv")
    sqlite_project.write_file("reports/pilot/pilot.csv", "id\nacme\n")
    emit_to_project(sqlite_project, build_shipment_event("a", tenant="zenith"))
    sqlite_project.run_once()
    assert "not in the project's list of tenants" in sqlite_project.list_runs("updates")[0]["reason"]
    sqlite_project.set_tenants(acme="UTC", zenith="UTC")
    sqlite_project.run_once(HOUR)
    assert (get_run_states(sqlite_project), get_run_states(sqlite_project, "pilot")) == (
        {"event:a": "done"},
        {"event:a": "cancelled"},
    )
    assert sqlite_project.relay.recipients == {"s1@zenith.test": 1}


def test_missing_payload_field_fails_only_that_events_run(sqlite_project):
    emit_to_project(sqlite_project, build_shipment_event("a", data={"seller": 1}), build_shipment_event("b"))
    sqlite_project.run_once()
    assert "The event a has no field `item`" in sqlite_project.list_runs("updates", "--period", "event:a")[0]["reason"]
    assert get_mail_texts(sqlite_project) == ["<b>[item-b]"]


def test_event_id_reused_by_another_kind_gets_its_own_run(sqlite_project):
    emit_to_project(sqlite_project, build_shipment_event("a"))
    sqlite_project.run_once()
    configure_event_report(sqlite_project, event="order.paid")
    emit_to_project(sqlite_project, build_shipment_event("a", kind="order.paid"))
    sqlite_project.run_once()
    assert len(get_mail_texts(sqlite_project)) == 2


def test_event_run_can_be_paused_revised_and_cancelled(sqlite_project):
    assert sqlite_project.run_cli("pause", "--period", "event:a").exit_code == 0
    emit_to_project(sqlite_project, build_shipment_event("a"), build_shipment_event("b"))
    sqlite_project.run_once()
    assert get_mail_texts(sqlite_project) == ["<b>[item-b]"]
    assert sqlite_project.run_cli("cancel", "updates", "--period", "event:a", "--yes").exit_code == 0
    sqlite_project.write_file(
        "reports/updates/shipments.sql", "SELECT :tenant AS tenant, :seller AS seller_id, 'corrected' AS item"
    )
    assert sqlite_project.run_cli_json("revise", "updates", "--period", "event:b", "--yes")["newly_queued"] == 1
    sqlite_project.run_cli("resume")
    sqlite_project.run_once()
    assert get_mail_texts(sqlite_project) == ["<b>[item-b]", "<b>[corrected]"]
    assert (
        f"listens to {EVENT_KIND}"
        in sqlite_project.run_cli("periods", "updates", "--from", "2026-01-01", "--to", "2026-01-02").stderr
    )


def test_check_and_preview_use_the_example_payload_until_an_event_exists(sqlite_project):
    assert "no `example`" in sqlite_project.run_cli("check").stdout
    configure_event_report(sqlite_project, example={"seller": 2, "item": "lamp"})
    assert "1 mail rendered" in sqlite_project.run_cli("check").stdout

    def render_preview(selection=None):
        with sqlite_project.open_context() as context:
            return preview_mail(context, "updates", selection=selection).text

    assert render_preview() == "<example>[lamp]"
    emit_to_project(sqlite_project, build_shipment_event("a"), build_shipment_event("b"))
    assert render_preview() == "<b>[item-b]"
    assert render_preview(parse_selection("event:a")) == "<a>[item-a]"
