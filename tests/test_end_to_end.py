"""The whole job, from a due period to a recorded status."""

from datetime import timedelta
from hashlib import sha256

import pytest

from tests.support.project import REPORT_DATE, wait_until_equal


def test_replayed_period_is_sent_once_with_its_business_key(project):
    project.add_sellers(3)
    assert project.replay_period()["newly_queued"] == 3
    project.run_worker_once()

    key = sha256(f"acme\x002\x00{REPORT_DATE}\x00shipments\x001".encode()).hexdigest()
    [mail] = project.relay.get_mails_to("s2@acme.test")
    assert mail.text == f"Hello Seller 2: [acme-2-{REPORT_DATE}]"
    assert mail.key == key
    assert mail.message["Message-ID"] == f"<{key}@shop.test>"
    assert mail.message["Auto-Submitted"] == "auto-generated"
    [run] = project.list_runs()
    assert (run["state"], run["counts"]) == ("done", {"sent": 3})
    assert project.lookup_delivery(key)["attempts"][0]["reply"].startswith("250 2.0.0 Ok: queued as")


@pytest.mark.slow
def test_concurrent_schedulers_and_workers_send_each_mail_once(project):
    tenants = dict.fromkeys("abcde", "UTC")
    project.set_tenants(**tenants)
    project.configure_report(at=None, settle="0s", when_empty="send")
    for tenant in tenants:
        project.add_sellers(100, tenant)
    project.run_scheduler_once(now=-timedelta(days=1))

    processes = [project.spawn_cli("run", "--role", role) for role in ["scheduler"] * 3 + ["worker"] * 4]
    wait_until_equal(lambda: [run["state"] for run in project.list_runs()], ["done"] * 5)
    for process in processes:
        process.terminate()

    assert [process.wait(30) for process in processes] == [0] * 7
    assert [run["counts"] for run in project.list_runs()] == [{"sent": 100}] * 5
    assert len(project.relay.mails) == len(project.relay.recipients) == 500
