"""The first format of the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INSTANT = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")


def upgrade() -> None:
    postgresql = op.get_bind().dialect.name == "postgresql"
    writer = sa.text("(CAST(CAST(pg_current_xact_id() AS text) AS bigint))" if postgresql else "0")
    op.create_table(
        "actions",
        sa.Column("id", ID, nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("command", sa.Text(), nullable=False),
        sa.Column("tenant", NAME, nullable=True),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="actions_pk"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bookmarks",
        sa.Column("mailbox", NAME, nullable=False),
        sa.Column("validity", sa.BigInteger(), nullable=False),
        sa.Column("uid", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("mailbox", name="bookmarks_pk"),
    )
    op.create_table(
        "claims",
        sa.Column("delivery_id", ID, autoincrement=False, nullable=False),
        sa.Column("worker", sa.BigInteger(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("relay", NAME, nullable=False),
        sa.Column("intent", sa.Text(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("delivery_id", name="claims_pk"),
        postgresql_with={
            "fillfactor": 25,
            "autovacuum_vacuum_scale_factor": 0,
            "autovacuum_vacuum_threshold": 1000,
            "vacuum_truncate": "false",
        },
    )
    op.create_index("claims_worker_batch_ix", "claims", ["worker", "batch"])
    op.create_table(
        "consumers",
        sa.Column("name", NAME, nullable=False),
        sa.Column("writer", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("acknowledged_at", INSTANT, nullable=False),
        sa.Column("excused_writer", sa.BigInteger(), nullable=False),
        sa.Column("excused_position", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="consumers_pk"),
    )
    op.create_table(
        "contents",
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("owner", NAME, nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "owner", "part", name="contents_pk"),
    )
    op.create_table(
        "cursors",
        sa.Column("report", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("calendars", sa.Text(), nullable=False),
        sa.Column("watermark", INSTANT, nullable=False),
        sa.Column("next_due", INSTANT, nullable=True),
        sa.Column("seen_at", INSTANT, nullable=False),
        sa.Column("founder", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("report", "tenant", name="cursors_pk"),
    )
    op.create_index("cursors_next_due_ix", "cursors", ["next_due"])
    op.create_table(
        "deliveries",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("next_try", INSTANT, nullable=True),
        sa.Column("repeat_of", INSTANT, nullable=True),
        sa.Column("version", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("copy", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("tries", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("strikes", sa.Integer(), nullable=True),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("subscriber_hash", sa.Integer(), nullable=False),
        sa.Column("address_hash", sa.Integer(), nullable=False),
        sa.Column("spared", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("subscriber", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("owners", sa.Text(), nullable=False),
        sa.Column("fields", sa.LargeBinary(), nullable=True),
        sa.Column("template", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.CheckConstraint("next_try IS NULL OR state = 'queued'", name="deliveries_only_queued_wait_ck"),
        sa.PrimaryKeyConstraint("id", name="deliveries_pk"),
        sa.UniqueConstraint("key", name="deliveries_key_uq"),
        postgresql_with={"fillfactor": 48},
    )
    op.create_index("deliveries_address_hash_ix", "deliveries", ["address_hash"])
    op.create_index("deliveries_subscriber_hash_ix", "deliveries", ["subscriber_hash"])
    op.create_table(
        "editions",
        sa.Column("run_id", ID, autoincrement=False, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="editions_pk"),
    )
    op.create_table(
        "event_runs",
        sa.Column("event_id", sa.BigInteger(), nullable=False),
        sa.Column("report", NAME, nullable=False),
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("event_id", "report", name="event_runs_pk"),
    )
    op.create_index("event_runs_run_id_ix", "event_runs", ["run_id"])
    op.create_table(
        "events",
        sa.Column("id", ID, nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("send_at", INSTANT, nullable=True),
        sa.Column("cancelled_at", INSTANT, nullable=True),
        sa.Column("listeners", sa.Integer(), nullable=True),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("partition", NAME, nullable=True),
        sa.Column("payload", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="events_pk"),
        sa.UniqueConstraint("tenant", "kind", "name", name="events_tenant_kind_name_uq"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "events_unheard_ix",
        "events",
        ["at"],
        postgresql_where=sa.text("listeners = 0"),
        sqlite_where=sa.text("listeners = 0"),
    )
    op.create_index(
        "events_unrouted_ix",
        "events",
        ["id"],
        postgresql_where=sa.text("listeners IS NULL"),
        sqlite_where=sa.text("listeners IS NULL"),
    )
    op.create_index(
        "events_with_payload_ix",
        "events",
        ["at"],
        postgresql_where=sa.text("payload IS NOT NULL"),
        sqlite_where=sa.text("payload IS NOT NULL"),
    )
    op.create_table(
        "evidence",
        sa.Column("id", NAME, nullable=False),
        sa.Column("received_at", INSTANT, nullable=False),
        sa.Column("at", INSTANT, nullable=True),
        sa.Column("delivery_id", sa.BigInteger(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("hard", sa.Boolean(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=True),
        sa.Column("seal", sa.LargeBinary(), nullable=True),
        sa.Column("relay", sa.Text(), nullable=True),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("original", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.CheckConstraint("attempt IS NULL OR delivery_id IS NOT NULL", name="evidence_attempt_of_delivery_ck"),
        sa.PrimaryKeyConstraint("id", name="evidence_pk"),
    )
    op.create_index("evidence_delivery_id_ix", "evidence", ["delivery_id"])
    op.create_index(
        "evidence_unmatched_ix",
        "evidence",
        ["received_at"],
        postgresql_where=sa.text("delivery_id IS NULL"),
        sqlite_where=sa.text("delivery_id IS NULL"),
    )
    op.create_index(
        "evidence_waiting_ix",
        "evidence",
        ["delivery_id"],
        postgresql_where=sa.text("attempt IS NULL AND delivery_id IS NOT NULL"),
        sqlite_where=sa.text("attempt IS NULL AND delivery_id IS NOT NULL"),
    )
    op.create_table(
        "faults",
        sa.Column("part", NAME, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("part", name="faults_pk"),
    )
    op.create_table(
        "former_addresses",
        sa.Column("delivery_id", sa.BigInteger(), nullable=False),
        sa.Column("address", NAME, nullable=False),
        sa.Column("address_hash", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("delivery_id", "address", name="former_addresses_pk"),
    )
    op.create_index("former_addresses_address_hash_ix", "former_addresses", ["address_hash"])
    op.create_table(
        "history",
        sa.Column("position", ID, nullable=False),
        sa.Column("writer", sa.BigInteger(), server_default=writer, nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("delivery_id", sa.BigInteger(), nullable=True),
        sa.Column("action_id", sa.BigInteger(), nullable=True),
        sa.Column("worker", sa.BigInteger(), nullable=True),
        sa.Column("dated", INSTANT, nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("template", sa.Text(), nullable=True),
        sa.Column("relay", sa.Text(), nullable=True),
        sa.Column("body_hash", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("position", name="history_pk"),
        sa.UniqueConstraint("delivery_id", "version", name="history_delivery_id_version_uq"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "history_of_run_ix",
        "history",
        ["run_id"],
        postgresql_where=sa.text("delivery_id IS NULL"),
        sqlite_where=sa.text("delivery_id IS NULL"),
    )
    op.create_index("history_writer_position_ix", "history", ["writer", "position"])
    op.create_table(
        "identity",
        sa.Column("id", NAME, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("moved_to", sa.Text(), nullable=True),
        sa.Column("pruned_writer", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("pruned_position", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("id", name="identity_pk"),
    )
    op.create_table(
        "incidents",
        sa.Column("id", NAME, nullable=False),
        sa.Column("acknowledged", sa.Text(), nullable=True),
        sa.Column("alerted", sa.Text(), nullable=False),
        sa.Column("alerting_until", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("id", name="incidents_pk"),
    )
    op.create_table(
        "listeners",
        sa.Column("report", NAME, nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("delay_seconds", sa.Double(), nullable=False),
        sa.Column("coalesce_seconds", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("report", name="listeners_pk"),
    )
    op.create_table(
        "outages",
        sa.Column("relay", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("probe_at", INSTANT, nullable=False),
        sa.Column("probes", sa.Integer(), nullable=False),
        sa.Column("probed", NAME, nullable=False),
        sa.PrimaryKeyConstraint("relay", "tenant", name="outages_pk"),
    )
    op.create_table(
        "pauses",
        sa.Column("report", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("period", NAME, nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("report", "tenant", "period", name="pauses_pk"),
    )
    op.create_table(
        "problems",
        sa.Column("report", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("report", "tenant", name="problems_pk"),
    )
    op.create_table(
        "queue",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("first", sa.BigInteger(), nullable=False),
        sa.Column("last", sa.BigInteger(), nullable=False),
        sa.Column("turn", sa.BigInteger(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("not_before", INSTANT, nullable=True),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("relay", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="queue_pk"),
        postgresql_with={
            "autovacuum_vacuum_scale_factor": 0,
            "autovacuum_vacuum_threshold": 1000,
            "vacuum_truncate": "false",
        },
    )
    op.create_index(
        "queue_deferred_ix",
        "queue",
        ["not_before"],
        postgresql_where=sa.text("not_before IS NOT NULL"),
        sqlite_where=sa.text("not_before IS NOT NULL"),
    )
    op.create_index(
        "queue_ready_ix",
        "queue",
        ["relay", "priority", "turn", "id"],
        postgresql_where=sa.text("not_before IS NULL"),
        sqlite_where=sa.text("not_before IS NULL"),
    )
    op.create_index("queue_run_id_ix", "queue", ["run_id"])
    op.create_index("queue_tenant_priority_turn_ix", "queue", ["tenant", "priority", "turn"])
    op.create_table(
        "runs",
        sa.Column("id", ID, nullable=False),
        sa.Column("report", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("period", NAME, nullable=False),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("start", INSTANT, nullable=True),
        sa.Column("end", INSTANT, nullable=True),
        sa.Column("start_date", NAME, nullable=True),
        sa.Column("end_date", NAME, nullable=True),
        sa.Column("due", INSTANT, nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("only", sa.Text(), nullable=True),
        sa.Column("lane", NAME, nullable=True),
        sa.Column("relay", NAME, nullable=True),
        sa.Column("version", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("read_at", INSTANT, nullable=True),
        sa.Column("fence", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("failures", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("released", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("superseded", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("frozen_at", INSTANT, nullable=True),
        sa.Column("done_at", INSTANT, nullable=True),
        sa.Column("pruned", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("cleared", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("read_seconds", sa.Double(), nullable=True),
        sa.Column("rows", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("retries", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("audience", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("queued", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("sent", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("delivered", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("bounced", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("unknown", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("rejected", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("failed", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("cancelled", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("skipped", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.CheckConstraint(
            "frozen_at IS NOT NULL OR state NOT IN ('sending', 'done')", name="runs_frozen_before_sending_ck"
        ),
        sa.CheckConstraint("frozen_at IS NULL OR read_at IS NULL", name="runs_frozen_once_ck"),
        sa.CheckConstraint(
            "queued + sent + delivered + bounced + unknown + rejected + failed + cancelled + skipped = audience",
            name="runs_counts_add_up_ck",
        ),
        sa.PrimaryKeyConstraint("id", name="runs_pk"),
        sa.UniqueConstraint("report", "tenant", "period", "edition", name="runs_report_tenant_period_edition_uq"),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_cleared_frozen_at_ix", "runs", ["cleared", "frozen_at"])
    op.create_index("runs_due_ix", "runs", ["due"])
    op.create_index(
        "runs_for_nobody_ix",
        "runs",
        ["due"],
        postgresql_where=sa.text("(state = 'done' AND audience = rejected AND edition = 1 AND start IS NOT NULL)"),
        sqlite_where=sa.text("(state = 'done' AND audience = rejected AND edition = 1 AND start IS NOT NULL)"),
    )
    op.create_index("runs_frozen_at_ix", "runs", ["frozen_at"])
    op.create_index(
        "runs_in_lane_ix",
        "runs",
        ["tenant", "lane"],
        postgresql_where=sa.text("(lane IS NOT NULL AND (queued > 0 OR read_at IS NOT NULL))"),
        sqlite_where=sa.text("(lane IS NOT NULL AND (queued > 0 OR read_at IS NOT NULL))"),
    )
    op.create_index("runs_period_ix", "runs", ["period"])
    op.create_index("runs_report_due_ix", "runs", ["report", "due"])
    op.create_index("runs_report_tenant_end_ix", "runs", ["report", "tenant", "end"])
    op.create_index("runs_start_date_ix", "runs", ["start_date"])
    op.create_index("runs_tenant_due_ix", "runs", ["tenant", "due"])
    op.create_index(
        "runs_unread_ix",
        "runs",
        ["priority", "read_at"],
        postgresql_where=sa.text("read_at IS NOT NULL"),
        sqlite_where=sa.text("read_at IS NOT NULL"),
    )
    op.create_index(
        "runs_unsettled_ix",
        "runs",
        ["due"],
        postgresql_where=sa.text(
            "(state NOT IN ('done', 'cancelled') OR queued > 0 OR unknown > 0 OR failed > 0 OR \"only\" IS NOT NULL)"
        ),
        sqlite_where=sa.text(
            "(state NOT IN ('done', 'cancelled') OR queued > 0 OR unknown > 0 OR failed > 0 OR \"only\" IS NOT NULL)"
        ),
    )
    op.create_table(
        "seats",
        sa.Column("relay", NAME, nullable=False),
        sa.Column("worker", sa.BigInteger(), nullable=False),
        sa.Column("connections", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("relay", "worker", name="seats_pk"),
    )
    op.create_table(
        "spent",
        sa.Column("id", ID, nullable=False),
        sa.Column("relay", NAME, nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("mails", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="spent_pk"),
        postgresql_with={
            "autovacuum_vacuum_scale_factor": 0,
            "autovacuum_vacuum_threshold": 1000,
            "vacuum_truncate": "false",
        },
    )
    op.create_index("spent_relay_at_ix", "spent", ["relay", "at"])
    op.create_table(
        "submissions",
        sa.Column("id", NAME, nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("answer", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="submissions_pk"),
    )
    op.create_index("submissions_at_ix", "submissions", ["at"])
    op.create_table(
        "suppressions",
        sa.Column("id", ID, nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("lifted_at", INSTANT, nullable=True),
        sa.Column("whom", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("ground", sa.Text(), nullable=False),
        sa.Column("report", NAME, nullable=True),
        sa.Column("subscriber", NAME, nullable=True),
        sa.Column("address", NAME, nullable=True),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="suppressions_pk"),
        sa.UniqueConstraint("whom", "tenant", "ground", name="suppressions_whom_tenant_ground_uq"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "suppressions_subscriber_ix",
        "suppressions",
        ["subscriber"],
        postgresql_where=sa.text("subscriber IS NOT NULL"),
        sqlite_where=sa.text("subscriber IS NOT NULL"),
    )
    op.create_index(
        "suppressions_subscribers_address_ix",
        "suppressions",
        ["address"],
        postgresql_where=sa.text("subscriber IS NOT NULL"),
        sqlite_where=sa.text("subscriber IS NOT NULL"),
    )
    op.create_index("suppressions_tenant_id_ix", "suppressions", ["tenant", "id"])
    op.create_table(
        "templates",
        sa.Column("version", NAME, nullable=False),
        sa.Column("files", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("version", name="templates_pk"),
    )
    op.create_table(
        "tenants",
        sa.Column("id", NAME, nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("fields", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="tenants_pk"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", NAME, nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("tenants", sa.Text(), nullable=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=True),
        sa.Column("revoked_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("name", name="tokens_pk"),
        sa.UniqueConstraint("digest", name="tokens_digest_uq"),
    )
    op.create_table(
        "workers",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("started_at", INSTANT, nullable=False),
        sa.Column("lease_until", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="workers_pk"),
        sqlite_autoincrement=True,
    )
    for view, query in _VIEWS.items():
        key = "encode(d.key, 'hex')" if postgresql else "lower(hex(d.key))"
        op.execute(f"CREATE VIEW {view} AS {query.format(key=key)}")
    for statement in _FUNCTIONS if postgresql else ():
        op.execute(statement)


_OF_RUN = "r.report, r.tenant, r.period, r.edition"
_VIEWS = {
    "report_runs": f"""
        SELECT {_OF_RUN}, r.start AS period_start, r."end" AS period_end, r.due, r.state, r.reason, r.frozen_at,
               r.done_at, r.audience, r.queued, r.sent, r.delivered, r.bounced, r.unknown, r.rejected, r.failed,
               r.cancelled, r.skipped
          FROM runs r""",
    "report_deliveries": f"""
        SELECT {{key}} AS key, {_OF_RUN}, d.copy, d.subscriber, d.address,
               CASE WHEN c.delivery_id IS NULL THEN d.state ELSE 'sending' END AS state,
               d.cause, d.reason, d.attempts, d.version
          FROM deliveries d
          JOIN runs r ON r.id = d.id / 100000000 AND r.frozen_at IS NOT NULL
          LEFT JOIN claims c ON c.delivery_id = d.id""",
    "report_attempts": f"""
        SELECT {{key}} AS key, {_OF_RUN}, h.attempt, h.at, h.state, h.reason AS reply, h.address, h.relay,
               h.template, h.dated, h.body_hash
          FROM history h
          JOIN deliveries d ON d.id = h.delivery_id
          JOIN runs r ON r.id = h.run_id
         WHERE h.attempt IS NOT NULL""",
}

# They run with their owner's rights, so an application needs leave to call them and none to touch a table.
_FUNCTIONS = (
    """
    CREATE FUNCTION emit(
        kind text, tenant text, id text, data jsonb DEFAULT '{}', partition text DEFAULT NULL,
        send_at timestamptz DEFAULT NULL
    ) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = reportfan, pg_temp AS $$
    #variable_conflict use_column
    DECLARE
        part text;
    BEGIN
        FOREACH part IN ARRAY ARRAY[emit.kind, emit.tenant, emit.id, coalesce(emit.partition, 'none')] LOOP
            IF part IS NULL OR length(part) > 200 OR part !~ '^[^[:space:]](.*[^[:space:]])?$'
               OR part ~ '[[:cntrl:]]' THEN
                RAISE invalid_parameter_value USING MESSAGE = 'An event''s kind, tenant, id and partition have 1 to '
                    || '200 characters, with no control character and no space at an end.';
            END IF;
        END LOOP;
        IF jsonb_typeof(emit.data) IS DISTINCT FROM 'object' OR length(CAST(emit.data AS text)) > 65536 THEN
            RAISE invalid_parameter_value
                USING MESSAGE = 'An event''s data is a JSON object of at most 65,536 characters.';
        END IF;
        IF emit.send_at < '1971-01-01Z' OR emit.send_at >= '3000-01-01Z' THEN
            RAISE invalid_parameter_value USING MESSAGE = 'An event''s time lies between the years 1971 and 2999.';
        END IF;
        INSERT INTO events (at, send_at, tenant, kind, name, partition, payload)
        VALUES (
            date_trunc('milliseconds', clock_timestamp()), date_trunc('milliseconds', emit.send_at),
            emit.tenant, emit.kind, emit.id, emit.partition, emit.data
        ) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            NOTIFY reportfan;
            RETURN true;
        END IF;
        PERFORM FROM events e
          WHERE e.tenant = emit.tenant AND e.kind = emit.kind AND e.name = emit.id
            AND (CAST(e.payload AS jsonb) <> emit.data OR e.partition IS DISTINCT FROM emit.partition);
        IF FOUND THEN
            RAISE unique_violation
                USING MESSAGE = 'The event ' || emit.id || ' was emitted before, with other data or another partition.';
        END IF;
        RETURN false;
    END $$""",
    """
    CREATE FUNCTION cancel_event(kind text, tenant text, id text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = reportfan, pg_temp AS $$
    #variable_conflict use_column
    DECLARE
        wanted bigint;
    BEGIN
        SELECT e.id INTO wanted FROM events e
         WHERE e.tenant = cancel_event.tenant AND e.kind = cancel_event.kind AND e.name = cancel_event.id FOR UPDATE;
        UPDATE events e SET cancelled_at = coalesce(e.cancelled_at, clock_timestamp())
         WHERE e.id = wanted AND (e.cancelled_at IS NOT NULL OR (
            SELECT coalesce(bool_or(r.frozen_at IS NULL), true)
              FROM event_runs l JOIN runs r ON r.id = l.run_id WHERE l.event_id = wanted
         ));
        RETURN FOUND;
    END $$""",
    "REVOKE ALL ON FUNCTION emit, cancel_event FROM PUBLIC",
)
