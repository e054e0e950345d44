"""`[per_subscriber]` maps options to subscriber columns, which the edition freezes."""

from contextlib import contextmanager
from datetime import timedelta

import msgspec
import pytest

from core.errors import DataError
from reports.models.period import Period
from reports.snapshot.reader import read_snapshot
from reports.snapshot.spool import Spool
from tests.support.project import REPORT_DATE, parse_utc


@contextmanager
def open_snapshot(project, subscribers_csv, **per_subscriber):
    project.write_file("reports/shipments/subscribers.csv", subscribers_csv)
    project.configure_report(subscribers="subscribers.csv", per_subscriber=per_subscriber or None)
    start = parse_utc(REPORT_DATE)
    end = start + timedelta(days=1)
    period = Period(REPORT_DATE, start, end, start.date(), end.date(), end)
    with project.open_context() as context, Spool() as spool:
        report, tenant = context.project.get_report("shipments"), context.load_tenant_directory().tenants["acme"]
        yield read_snapshot(context.project, context.sources, spool, report, tenant, period)


@pytest.mark.parametrize(("header", "setting"), [("Manager", "MANAGER"), ("NAME", "Name")])
def test_option_is_read_from_its_column_in_any_case_and_blank_is_none(sqlite_project, header, setting):
    rows = f"tenant,id,owner,email,{header}\nacme,1,1,a@x.test,boss@x.test\nacme,2,2,b@x.test,\n"
    with open_snapshot(sqlite_project, rows, reply_to=setting) as snapshot:
        edition, frozen_rows = snapshot.edition, [subscriber.fields for subscriber in snapshot.iter_subscribers()]
    decoded_rows = [edition.decode_subscriber_fields(fields)[0] for fields in frozen_rows]
    assert list(map(edition.build_option_reader("reply_to"), frozen_rows)) == ["boss@x.test", None]
    assert [edition.get_option(row, "reply_to") for row in decoded_rows] == ["boss@x.test", None]


def test_column_with_the_name_of_an_option_has_no_meaning_unless_it_is_mapped(sqlite_project):
    with open_snapshot(sqlite_project, "tenant,id,owner,email,reply_to\nacme,1,1,a@x.test,b@x.test\n") as snapshot:
        assert snapshot.edition.build_option_reader("reply_to") is None
        assert snapshot.edition.get_option({"reply_to": "b@x.test"}, "reply_to") is None
        assert "option_columns" not in msgspec.msgpack.decode(snapshot.frozen_edition)


def test_missing_column_fails_the_read_and_names_the_setting(sqlite_project):
    with (
        pytest.raises(DataError, match=r"no `manager` column, which `per_subscriber.reply_to` names. It has: tenant"),
        open_snapshot(sqlite_project, "tenant,id,owner,email\nacme,1,1,a@x.test\n", reply_to="manager"),
    ):
        pass
