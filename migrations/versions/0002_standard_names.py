"""Format 2: rename tables, columns and indexes to standard terms. No table is rewritten.

Each step is a function that `upgrade` calls. Add further steps after the renames, using the new names.
"""

import re

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")

_TABLE_RENAMES = {
    "actions": "audit_log",
    "bookmarks": "imap_checkpoints",
    "contents": "row_chunks",
    "faults": "component_errors",
    "incidents": "finding_states",
    "problems": "project_errors",
    "seats": "connection_slots",
    "spent": "rate_limit_usage",
    "submissions": "idempotency_keys",
}
# Keyed by the new table name. `identity` is read before the upgrade runs, so its columns keep their names.
_COLUMN_RENAMES = {
    "audit_log": {"at": "occurred_at"},
    "claims": {"worker": "worker_id", "batch": "batch_number"},
    "component_errors": {"part": "component", "since": "started_at"},
    "connection_slots": {"worker": "worker_id"},
    "consumers": {
        "writer": "transaction_id",
        "excused_writer": "pruned_at_start_transaction_id",
        "excused_position": "pruned_at_start_position",
    },
    "cursors": {"seen_at": "first_seen_at", "founder": "is_initial_tenant"},
    "deliveries": {
        "next_try": "next_attempt_at",
        "repeat_of": "original_date_header",
        "tries": "retry_budget_used",
        "strikes": "crash_count",
        "rows": "row_count",
        "spared": "retry_refunded",
    },
    "events": {"at": "created_at", "listeners": "listener_count", "name": "external_id"},
    "evidence": {"at": "occurred_at", "hard": "is_hard_bounce", "seal": "signature", "original": "original_recipient"},
    "history": {"writer": "transaction_id", "at": "occurred_at", "worker": "worker_id", "dated": "date_header"},
    "idempotency_keys": {"at": "created_at", "answer": "response"},
    "imap_checkpoints": {"validity": "uid_validity"},
    "outages": {"since": "started_at", "probes": "probe_count", "probed": "last_probed_tenant"},
    "pauses": {"since": "started_at"},
    "project_errors": {"since": "started_at"},
    "queue": {"turn": "virtual_time", "since": "ready_at"},
    "rate_limit_usage": {"at": "occurred_at", "mails": "message_count"},
    "row_chunks": {"part": "chunk_index"},
    "runs": {
        "only": "only_subscriber",
        "lane": "ordering_key",
        "read_at": "next_read_at",
        "fence": "fencing_token",
        "failures": "failure_count",
        "pruned": "retention_stage_started",
        "cleared": "retention_stage_completed",
        "rows": "row_count",
        "retries": "retry_count",
    },
    "suppressions": {"since": "started_at", "whom": "subject_hash", "ground": "category"},
}
_INDEX_RENAMES = {
    "claims_worker_batch_ix": "claims_worker_id_batch_number_ix",
    "events_unheard_ix": "events_without_listeners_ix",
    "history_writer_position_ix": "history_transaction_id_position_ix",
    "queue_tenant_priority_turn_ix": "queue_tenant_priority_virtual_time_ix",
    "runs_cleared_frozen_at_ix": "runs_retention_stage_completed_frozen_at_ix",
    "runs_for_nobody_ix": "runs_without_audience_ix",
    "runs_in_lane_ix": "runs_open_ordering_key_ix",
    "spent_relay_at_ix": "rate_limit_usage_relay_occurred_at_ix",
    "submissions_at_ix": "idempotency_keys_created_at_ix",
}
_SEQUENCE_RENAMES = {"actions_id_seq": "audit_log_id_seq", "spent_id_seq": "rate_limit_usage_id_seq"}


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        _rename_tables_and_columns()
        _rename_postgresql_objects()
        _replace_postgresql_functions()
    else:
        _alias_sqlite_view_columns()
        _rename_tables_and_columns()
        _recreate_sqlite_indexes()
    _add_calendar_accounting()
    _register_existing_ids()
    _extend_evidence_tables()
    _create_refresh_tokens()
    _create_sessions()
    _add_restore_detection()
    _add_restrictions_and_row_checks()
    _create_subscriber_directory()
    _reduce_delivery_storage()
    _add_delivery_routes()
    _add_provider_message_ids()
    _create_audit_targets()
    _derive_audit_targets()
    _create_subscriber_page_tables()
    _add_subscriber_schedules()
    op.add_column("events", sa.Column("payload_hash", sa.LargeBinary()))


def _add_provider_message_ids() -> None:
    op.add_column("history", sa.Column("provider_message_id_hash", sa.Integer()))
    has_id = sa.text("provider_message_id_hash IS NOT NULL")
    op.create_index(
        "history_provider_message_id_ix",
        "history",
        ["provider_message_id_hash"],
        postgresql_where=has_id,
        sqlite_where=has_id,
    )


def _add_delivery_routes() -> None:
    op.add_column("deliveries", sa.Column("route", _IDENTIFIER))
    op.add_column("runs", sa.Column("extra_delivery_count", sa.Integer(), nullable=False, server_default=sa.text("0")))
    op.add_column("runs", sa.Column("has_destinations", sa.Boolean(), nullable=False, server_default=sa.false()))
    states = ("queued", "sent", "delivered", "bounced", "unknown", "rejected", "failed", "cancelled", "skipped")
    op.create_table(
        "destination_counts",
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("route", _IDENTIFIER, nullable=False),
        *(sa.Column(state, sa.Integer(), nullable=False) for state in states),
        sa.PrimaryKeyConstraint("run_id", "route", name="destination_counts_pk"),
    )
    key = "encode(key, 'hex')" if op.get_bind().dialect.name == "postgresql" else "lower(hex(key))"
    op.execute(
        f"CREATE VIEW report_recipients AS SELECT {key} AS key, "
        "CASE substr(route, 1, 2) WHEN 'to' THEN 'to' WHEN 'cc' THEN 'cc' WHEN 'bc' THEN 'bcc' END AS role, "
        "CASE substr(route, 1, 12) WHEN 'destination:' THEN substr(route, 13) END AS destination "
        "FROM deliveries WHERE route IS NOT NULL"
    )


def _reduce_delivery_storage() -> None:
    op.add_column("row_chunks", sa.Column("first_owner", _IDENTIFIER))
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE row_chunks ALTER content SET STORAGE EXTERNAL")  # The blocks are compressed already.
        op.execute("ALTER TABLE deliveries SET (fillfactor = 64)")


def _create_subscriber_page_tables() -> None:
    op.add_column("suppressions", sa.Column("ends_at", _TIMESTAMP))
    op.create_table(
        "subscriber_choices",
        *(sa.Column(name, _IDENTIFIER, nullable=False) for name in ("tenant", "report", "subscriber")),
        sa.Column("setting", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("source_value", sa.Text()),
        sa.Column("chosen_at", _TIMESTAMP, nullable=False),
        sa.Column("chosen_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "report", "subscriber", "setting", name="subscriber_choices_pk"),
    )
    op.create_table(
        "subscriber_requests",
        sa.Column("subject_hash", _IDENTIFIER, nullable=False),
        sa.Column("requested_at", _TIMESTAMP, nullable=False),
    )
    for name in ("subject_hash", "requested_at"):
        op.create_index(f"subscriber_requests_{name}_ix", "subscriber_requests", [name])


def _add_subscriber_schedules() -> None:
    op.add_column("runs", sa.Column("frequency", _IDENTIFIER, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("unselected_count", sa.Integer, nullable=False, server_default=sa.text("0")))
    op.add_column("runs", sa.Column("last_send_at", _TIMESTAMP))
    with op.batch_alter_table("cursors") as cursors:  # SQLite copies this table, which has a row for each schedule.
        cursors.add_column(sa.Column("frequency", _IDENTIFIER, nullable=False, server_default=""))
        cursors.add_column(sa.Column("is_original", sa.Boolean(), nullable=False, server_default=sa.true()))
        cursors.add_column(sa.Column("retired_at", _TIMESTAMP))
        cursors.add_column(sa.Column("span_version", sa.Integer, nullable=False, server_default=sa.text("0")))
        cursors.drop_constraint("cursors_pk", type_="primary")
        cursors.create_primary_key("cursors_pk", ["report", "tenant", "frequency"])
    op.create_table(
        "frequency_spans",
        *(sa.Column(name, _IDENTIFIER, nullable=False) for name in ("report", "tenant", "subscriber")),
        sa.Column("since", _TIMESTAMP, nullable=False),
        sa.Column("frequency", _IDENTIFIER, nullable=False),
        sa.Column("recorded_at", _TIMESTAMP, nullable=False),
        sa.PrimaryKeyConstraint("report", "tenant", "subscriber", "since", name="frequency_spans_pk"),
    )
    op.create_index("frequency_spans_recorded_at_ix", "frequency_spans", ["recorded_at"])
    op.create_table(
        "send_times",
        sa.Column(
            "first_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.Column("send_at", _TIMESTAMP, nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("first_id", name="send_times_pk"),
    )


def _create_audit_targets() -> None:
    op.create_table(
        "audit_targets",
        sa.Column("entry_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        *(sa.Column(name, _IDENTIFIER) for name in ("tenant", "report", "period", "key")),
        sa.Column("outcome", sa.Text()),
        sa.Column("mail_count", sa.BigInteger()),
        sa.PrimaryKeyConstraint("entry_id", "position", name="audit_targets_pk"),
    )
    op.create_index("audit_targets_tenant_entry_id_ix", "audit_targets", ["tenant", "entry_id"])
    op.create_index("audit_targets_key_ix", "audit_targets", ["key"])


def _derive_audit_targets() -> None:
    """Find the tenants of the existing entries. Format 1 stored none for an action that affected several."""
    # The history names the action that caused each transition. It is read once.
    op.execute(
        "INSERT INTO audit_targets (entry_id, position, tenant, report, period, outcome, mail_count) "
        "SELECT h.action_id, row_number() OVER (PARTITION BY h.action_id ORDER BY r.id, h.state), "
        "r.tenant, r.report, r.period, "
        "CASE WHEN h.mail_count > 0 THEN 'set to ' || h.state WHEN h.state = 'cancelled' THEN 'run cancelled' END, "
        "nullif(h.mail_count, 0) "
        "FROM (SELECT action_id, run_id, state, count(delivery_id) AS mail_count FROM history "
        "WHERE action_id IS NOT NULL GROUP BY action_id, run_id, state) h JOIN runs r ON r.id = h.run_id"
    )
    # These commands apply to all tenants, written as '', unless they name one.
    op.execute(
        "INSERT INTO audit_targets (entry_id, position, tenant, outcome) "
        "SELECT id, 0, coalesce(tenant, ''), CASE command WHEN 'pause' THEN 'paused' WHEN 'resume' THEN 'resumed' END "
        "FROM audit_log WHERE (tenant IS NOT NULL OR command IN ('pause', 'resume', 'recover')) "
        "AND id NOT IN (SELECT entry_id FROM audit_targets)"
    )
    # An acknowledgement lists its tenants only in its summary. The extra target, without a tenant, hides that summary
    # from operators who are limited to tenants.
    connection = op.get_bind()
    tenant_ids = set(connection.scalars(sa.text("SELECT id FROM known_ids WHERE kind = 'tenant'")))
    query = sa.text("SELECT id, summary FROM audit_log WHERE command = 'acknowledge' AND tenant IS NULL")
    insert_target = sa.text(
        "INSERT INTO audit_targets (entry_id, position, tenant, outcome) "
        "VALUES (:entry_id, :position, :tenant, 'finding acknowledged')"
    )
    for entry_id, summary in connection.execute(query).all():
        if match := re.search(r"\(tenants (.+?)[;)]|It concerns tenants (.+)\.$", summary):
            named_ids = tenant_ids.intersection(re.split(r",? and |, ", match[1] or match[2]))
            for position, tenant_id in enumerate([None, *sorted(named_ids)]):
                connection.execute(insert_target, {"entry_id": entry_id, "position": position, "tenant": tenant_id})


def _create_subscriber_directory() -> None:
    """Create the directory empty. The service indexes the existing runs, each a range of 10⁸ delivery ids."""
    entry_id_type = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "directory_entries",
        sa.Column("id", entry_id_type, autoincrement=False, nullable=False),
        sa.Column("delivery_id", sa.BigInteger(), nullable=False),
        sa.Column("address_hash", sa.Integer(), nullable=False),
        sa.Column("subscriber", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("terms", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="directory_entries_pk"),
    )
    op.create_index("directory_entries_delivery_id_ix", "directory_entries", ["delivery_id"])
    op.create_table(
        "directory_terms",
        sa.Column("term", _IDENTIFIER, nullable=False),
        sa.Column("entry_id", sa.BigInteger(), nullable=False),
        sa.Column("tenant", _IDENTIFIER, nullable=False),
        sa.PrimaryKeyConstraint("term", "entry_id", name="directory_terms_pk"),
    )
    op.create_index("directory_terms_tenant_term_ix", "directory_terms", ["tenant", "term"])
    op.create_table(
        "directory_backlog",
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.Column("first_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("last_id", "first_id", name="directory_backlog_pk"),
    )
    op.execute(
        "INSERT INTO directory_backlog (last_id, first_id) "
        "SELECT (id + 1) * 100000000 - 1, id * 100000000 FROM runs WHERE frozen_at IS NOT NULL AND audience > 0"
    )


def _add_restrictions_and_row_checks() -> None:
    op.add_column("identity", sa.Column("restriction", sa.Integer))
    for name in ("restriction", "mismatched_subscriber_count", "late_subscriber_count"):
        op.add_column("runs", sa.Column(name, sa.Integer, nullable=False, server_default=sa.text("0")))
    op.add_column("runs", sa.Column("late_check_at", sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")))
    op.execute("CREATE INDEX runs_restricted_ix ON runs (restriction, frozen_at) WHERE (restriction > 0)")
    op.execute(
        "CREATE INDEX runs_incomplete_ix ON runs (due) WHERE ((late_subscriber_count > 0 OR "
        "mismatched_subscriber_count > 0) AND NOT superseded AND retention_stage_started = 0)"
    )
    op.execute("CREATE INDEX runs_late_check_ix ON runs (late_check_at) WHERE late_check_at IS NOT NULL")


def _extend_evidence_tables() -> None:
    op.add_column("evidence", sa.Column("is_permanent_bounce", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "postfix_queue_entries",
        sa.Column("id", _IDENTIFIER, nullable=False),
        sa.Column("created_at", _TIMESTAMP, nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="postfix_queue_entries_pk"),
    )


def _create_sessions() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("name", _IDENTIFIER, nullable=False),
        sa.Column("expires_at", _TIMESTAMP, nullable=False),
        sa.Column("token_digest", sa.LargeBinary()),
        sa.Column("issuer", sa.Text()),
        sa.Column("subject", sa.Text()),
        sa.Column("group_names", sa.Text()),
        sa.Column("selected_role", sa.Text()),
        sa.PrimaryKeyConstraint("digest", name="sessions_pk"),
    )


def _create_refresh_tokens() -> None:
    op.create_table(
        "refresh_tokens",
        sa.Column("id", _IDENTIFIER, nullable=False),
        sa.Column("leased_until", _TIMESTAMP, nullable=True),
        sa.Column("ciphertext", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="refresh_tokens_pk"),
    )


def _add_restore_detection() -> None:
    op.add_column("identity", sa.Column("generation", sa.BigInteger(), nullable=False, server_default=sa.text("0")))
    op.add_column("identity", sa.Column("last_pruned_counter_id", _IDENTIFIER, nullable=False, server_default=""))
    op.create_table(
        "unconfirmed_counters",
        sa.Column("id", _IDENTIFIER, nullable=False),
        sa.PrimaryKeyConstraint("id", name="unconfirmed_counters_pk"),
    )
    op.add_column("workers", sa.Column("confirmed_origin", sa.Text()))
    op.create_table(
        "commit_counters",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("commit_count", sa.BigInteger(), nullable=False),
        sa.Column("observed_count", sa.BigInteger()),
        sa.Column("observed_at", _TIMESTAMP),
        sa.PrimaryKeyConstraint("id", name="commit_counters_pk"),
        postgresql_with={
            "fillfactor": 25,
            "autovacuum_vacuum_scale_factor": 0,
            "autovacuum_vacuum_threshold": 1000,
            "vacuum_truncate": "false",
        },
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_CURRENT_ORIGIN_FUNCTION)
        op.execute("GRANT EXECUTE ON FUNCTION get_current_origin TO PUBLIC")


def _rename_tables_and_columns() -> None:
    """Both databases update the indexes, checks and views that use a name. SQLite also updates `sqlite_sequence`."""
    for old_name, new_name in _TABLE_RENAMES.items():
        op.execute(f"ALTER TABLE {old_name} RENAME TO {new_name}")
    for table_name, renames in _COLUMN_RENAMES.items():
        for old_name, new_name in renames.items():
            op.execute(f'ALTER TABLE {table_name} RENAME COLUMN "{old_name}" TO {new_name}')


def _rename_postgresql_objects() -> None:
    """Rename primary keys, indexes and sequences. SQLite cannot rename a constraint without rewriting its table."""
    for old_name, new_name in _TABLE_RENAMES.items():
        op.execute(f"ALTER TABLE {new_name} RENAME CONSTRAINT {old_name}_pk TO {new_name}_pk")
    for old_name, new_name in _INDEX_RENAMES.items():
        op.execute(f"ALTER INDEX {old_name} RENAME TO {new_name}")
    for old_name, new_name in _SEQUENCE_RENAMES.items():
        op.execute(f"ALTER SEQUENCE {old_name} RENAME TO {new_name}")


def _replace_postgresql_functions() -> None:
    """Update the function bodies, which a rename does not rewrite. CREATE OR REPLACE keeps their grants."""
    for statement in _FUNCTIONS:
        op.execute(statement)


def _alias_sqlite_view_columns() -> None:
    """Keep the column names of `report_attempts`: in SQLite, a view column with no alias follows a rename."""
    definition = _get_sqlite_definition("report_attempts")
    op.execute("DROP VIEW report_attempts")
    op.execute(definition.replace("h.at,", "h.at AS at,").replace("h.dated,", "h.dated AS dated,"))


def _recreate_sqlite_indexes() -> None:
    """Recreate each renamed index, because SQLite has no ALTER INDEX."""
    for old_name, new_name in _INDEX_RENAMES.items():
        _recreate_sqlite_index(old_name, _get_sqlite_definition(old_name).replace(old_name, new_name, 1))
    # The rename keeps the quotes that the reserved word "only" needed. `ledger.tables` has none.
    definition = _get_sqlite_definition("runs_unsettled_ix")
    _recreate_sqlite_index("runs_unsettled_ix", definition.replace('"only_subscriber"', "only_subscriber"))


def _recreate_sqlite_index(index_name: str, definition: str) -> None:
    op.execute(f"DROP INDEX {index_name}")
    op.execute(definition)


def _get_sqlite_definition(object_name: str) -> str:
    query = sa.text("SELECT sql FROM sqlite_master WHERE name = :name")
    definition: str = op.get_bind().execute(query, {"name": object_name}).scalar_one()
    return definition


def _add_calendar_accounting() -> None:
    """Add what records absent and renamed ids, the last scheduler, and jumps of the clock."""
    op.add_column("cursors", sa.Column("is_absent", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("cursors", sa.Column("returned_at", _TIMESTAMP))
    op.add_column("cursors", sa.Column("rewound_from", _TIMESTAMP))
    op.add_column("runs", sa.Column("is_reread", sa.Boolean(), server_default=sa.false(), nullable=False))
    is_current_reread = sa.text("(is_reread AND NOT superseded)")
    op.create_index(
        "runs_current_reread_ix", "runs", ["due"], postgresql_where=is_current_reread, sqlite_where=is_current_reread
    )
    op.create_table(
        "known_ids",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("id", _IDENTIFIER, nullable=False),
        sa.Column("first_seen_at", _TIMESTAMP, nullable=False),
        sa.Column("absent_since", _TIMESTAMP),
        sa.Column("acknowledged_at", _TIMESTAMP),
        sa.PrimaryKeyConstraint("kind", "id", name="known_ids_pk"),
    )
    op.create_table(
        "renames",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("old_id", _IDENTIFIER, nullable=False),
        sa.Column("new_id", _IDENTIFIER, nullable=False),
        sa.PrimaryKeyConstraint("kind", "old_id", name="renames_pk"),
    )
    op.create_table(
        "distinct_schedules",
        sa.Column("report", _IDENTIFIER, nullable=False),
        sa.Column("tenant", _IDENTIFIER, nullable=False),
        sa.PrimaryKeyConstraint("report", "tenant", name="distinct_schedules_pk"),
    )
    op.create_table(
        "last_scheduler",
        sa.Column("host", _IDENTIFIER, nullable=False),
        sa.Column("directory", sa.Text(), nullable=False),
        sa.Column("seen_at", _TIMESTAMP, nullable=False),
        sa.PrimaryKeyConstraint("host", name="last_scheduler_pk"),
    )
    op.create_table(
        "project_sources",
        sa.Column("fingerprint", _IDENTIFIER, nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name="project_sources_pk"),
    )
    op.create_table(
        "clock_gaps",
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("started_at", _TIMESTAMP, nullable=False),
        sa.Column("ended_at", _TIMESTAMP, nullable=False),
        sa.PrimaryKeyConstraint("position", name="clock_gaps_pk"),
    )


def _register_existing_ids() -> None:
    """Fill `known_ids`. What format 1 had already removed counts as an acknowledged removal."""
    for kind, table_name, column_name in (("report", "listeners", "report"), ("tenant", "tenants", "id")):
        removed_at = (
            f"CASE WHEN count(next_due) = 0 AND {kind} NOT IN (SELECT {column_name} FROM {table_name}) "
            "THEN max(watermark) END"
        )
        op.execute(
            "INSERT INTO known_ids (kind, id, first_seen_at, absent_since, acknowledged_at) "
            f"SELECT '{kind}', {kind}, min(first_seen_at), {removed_at}, {removed_at} FROM cursors GROUP BY {kind}"
        )
        op.execute(
            "INSERT INTO known_ids (kind, id, first_seen_at) "
            f"SELECT '{kind}', {column_name}, (SELECT created_at FROM identity) FROM {table_name} "
            f"WHERE {column_name} NOT IN (SELECT {kind} FROM cursors)"
        )


# A managed service may refuse either lookup, with a SQLSTATE of its own choice. The text must equal format 1's where
# both succeed. As SECURITY DEFINER, it gives every role the same result.
_CURRENT_ORIGIN_FUNCTION = """
    CREATE FUNCTION get_current_origin(table_id oid) RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DECLARE
        cluster_id text;
        timeline text;
    BEGIN
        BEGIN
            cluster_id = (pg_control_system()).system_identifier;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
        BEGIN
            timeline = left(pg_walfile_name(pg_current_wal_lsn()), 8);
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
        RETURN concat(
            'cluster ', cluster_id, ', database ', (SELECT oid FROM pg_database WHERE datname = current_database()),
            ', table ', table_id, ', timeline ', timeline
        );
    END $$"""

_FUNCTIONS = (
    r"""
    CREATE OR REPLACE FUNCTION emit(
        kind text, tenant text, id text, data jsonb DEFAULT '{}', partition text DEFAULT NULL,
        send_at timestamptz DEFAULT NULL
    ) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = reportfan, pg_temp AS $$
    #variable_conflict use_column
    DECLARE
        part text;
        existing record;
        canonical_data text;
        has_other_data boolean;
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
        INSERT INTO events (created_at, send_at, tenant, kind, external_id, partition, payload)
        VALUES (
            date_trunc('milliseconds', clock_timestamp()), date_trunc('milliseconds', emit.send_at),
            emit.tenant, emit.kind, emit.id, emit.partition, emit.data
        ) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            NOTIFY reportfan;
            RETURN true;
        END IF;
        SELECT e.payload, e.payload_hash, e.partition INTO existing FROM events e
         WHERE e.tenant = emit.tenant AND e.kind = emit.kind AND e.external_id = emit.id;
        IF existing.payload IS NOT NULL THEN
            has_other_data := CAST(existing.payload AS jsonb) <> emit.data;
        ELSIF existing.payload_hash IS NOT NULL THEN
            -- Outside strings, remove the trailing zeros of each fraction.
            canonical_data := regexp_replace(
                CAST(emit.data AS text), $re$("(?:[^"\\]|\\.)*")|(\.\d*[1-9])0*(?!\d)|\.0+(?!\d)$re$, $re$\1\2$re$, 'g'
            );
            SELECT existing.payload_hash <> substr(sha256(i.secret || convert_to(canonical_data, 'UTF8')), 1, 8)
              INTO has_other_data FROM identity i;
        ELSE
            RAISE unique_violation USING MESSAGE = 'The event ' || emit.id || ' was emitted before, and its data is '
                || 'no longer stored for comparison. If this is another event, give it a new id.';
        END IF;
        IF has_other_data OR existing.partition IS DISTINCT FROM emit.partition THEN
            RAISE unique_violation
                USING MESSAGE = 'The event ' || emit.id || ' was emitted before, with other data or another partition.';
        END IF;
        RETURN false;
    END $$""",
    """
    CREATE OR REPLACE FUNCTION cancel_event(kind text, tenant text, id text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = reportfan, pg_temp AS $$
    #variable_conflict use_column
    DECLARE
        target_id bigint;
    BEGIN
        SELECT e.id INTO target_id FROM events e
         WHERE e.tenant = cancel_event.tenant AND e.kind = cancel_event.kind AND e.external_id = cancel_event.id
           FOR UPDATE;
        UPDATE events e SET cancelled_at = coalesce(e.cancelled_at, clock_timestamp())
         WHERE e.id = target_id AND (e.cancelled_at IS NOT NULL OR (
            SELECT coalesce(bool_or(r.frozen_at IS NULL), true)
              FROM event_runs l JOIN runs r ON r.id = l.run_id WHERE l.event_id = target_id
         ));
        RETURN FOUND;
    END $$""",
)
