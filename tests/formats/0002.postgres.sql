--
-- PostgreSQL database dump
--

\restrict YehQyvoh7G1JtZ0vjwsxjsOsLhRby3MSHu33aAqnOWVmzFGATNuF8WknMsIyh3D

-- Dumped from database version 15.20 (Debian 15.20-0+deb12u1)
-- Dumped by pg_dump version 15.20 (Debian 15.20-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: reportfan; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA reportfan;


--
-- Name: cancel_event(text, text, text); Type: FUNCTION; Schema: reportfan; Owner: -
--

CREATE FUNCTION reportfan.cancel_event(kind text, tenant text, id text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'reportfan', 'pg_temp'
    AS $$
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
    END $$;


--
-- Name: emit(text, text, text, jsonb, text, timestamp with time zone); Type: FUNCTION; Schema: reportfan; Owner: -
--

CREATE FUNCTION reportfan.emit(kind text, tenant text, id text, data jsonb DEFAULT '{}'::jsonb, partition text DEFAULT NULL::text, send_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'reportfan', 'pg_temp'
    AS $_$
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
    END $_$;


--
-- Name: get_current_origin(oid); Type: FUNCTION; Schema: reportfan; Owner: -
--

CREATE FUNCTION reportfan.get_current_origin(table_id oid) RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
    END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: alembic_version; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.alembic_version (
    version_num character varying(32) NOT NULL
);


--
-- Name: audit_log; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.audit_log (
    id bigint NOT NULL,
    occurred_at timestamp with time zone NOT NULL,
    actor text NOT NULL,
    command text NOT NULL,
    tenant text COLLATE pg_catalog."C",
    summary text NOT NULL,
    reason text
);


--
-- Name: audit_log_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.audit_log_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: audit_log_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.audit_log_id_seq OWNED BY reportfan.audit_log.id;


--
-- Name: audit_targets; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.audit_targets (
    entry_id bigint NOT NULL,
    "position" integer NOT NULL,
    tenant text COLLATE pg_catalog."C",
    report text COLLATE pg_catalog."C",
    period text COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    outcome text,
    mail_count bigint
);


--
-- Name: claims; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.claims (
    delivery_id bigint NOT NULL,
    worker_id bigint NOT NULL,
    batch_number bigint NOT NULL,
    relay text NOT NULL COLLATE pg_catalog."C",
    intent text,
    outcome text
)
WITH (fillfactor='25', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: clock_gaps; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.clock_gaps (
    "position" bigint NOT NULL,
    started_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone NOT NULL
);


--
-- Name: commit_counters; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.commit_counters (
    id text NOT NULL COLLATE pg_catalog."C",
    commit_count bigint NOT NULL,
    observed_count bigint,
    observed_at timestamp with time zone
)
WITH (fillfactor='25', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: component_errors; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.component_errors (
    component text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL,
    started_at timestamp with time zone NOT NULL
);


--
-- Name: connection_slots; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.connection_slots (
    relay text NOT NULL COLLATE pg_catalog."C",
    worker_id bigint NOT NULL,
    connections integer NOT NULL
);


--
-- Name: consumers; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.consumers (
    name text NOT NULL COLLATE pg_catalog."C",
    transaction_id bigint NOT NULL,
    "position" bigint NOT NULL,
    acknowledged_at timestamp with time zone NOT NULL,
    pruned_at_start_transaction_id bigint NOT NULL,
    pruned_at_start_position bigint NOT NULL
);


--
-- Name: cursors; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.cursors (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    calendars text NOT NULL,
    watermark timestamp with time zone NOT NULL,
    next_due timestamp with time zone,
    first_seen_at timestamp with time zone NOT NULL,
    is_initial_tenant boolean NOT NULL,
    is_absent boolean DEFAULT false NOT NULL,
    returned_at timestamp with time zone,
    rewound_from timestamp with time zone,
    frequency text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    is_original boolean DEFAULT true NOT NULL,
    retired_at timestamp with time zone,
    span_version integer DEFAULT 0 NOT NULL
);


--
-- Name: deliveries; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.deliveries (
    id bigint NOT NULL,
    next_attempt_at timestamp with time zone,
    original_date_header timestamp with time zone,
    version integer DEFAULT 0 NOT NULL,
    copy integer DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    retry_budget_used integer DEFAULT 0 NOT NULL,
    crash_count integer,
    row_count integer NOT NULL,
    subscriber_hash integer NOT NULL,
    address_hash integer NOT NULL,
    retry_refunded boolean DEFAULT false NOT NULL,
    key bytea NOT NULL,
    subscriber text NOT NULL,
    address text NOT NULL,
    owners text NOT NULL,
    fields bytea,
    template text NOT NULL,
    state text NOT NULL,
    cause text,
    reason text,
    route text COLLATE pg_catalog."C",
    CONSTRAINT deliveries_only_queued_wait_ck CHECK (((next_attempt_at IS NULL) OR (state = 'queued'::text)))
)
WITH (fillfactor='64');


--
-- Name: destination_counts; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.destination_counts (
    run_id bigint NOT NULL,
    route text NOT NULL COLLATE pg_catalog."C",
    queued integer NOT NULL,
    sent integer NOT NULL,
    delivered integer NOT NULL,
    bounced integer NOT NULL,
    unknown integer NOT NULL,
    rejected integer NOT NULL,
    failed integer NOT NULL,
    cancelled integer NOT NULL,
    skipped integer NOT NULL
);


--
-- Name: directory_backlog; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.directory_backlog (
    last_id bigint NOT NULL,
    first_id bigint NOT NULL
);


--
-- Name: directory_entries; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.directory_entries (
    id bigint NOT NULL,
    delivery_id bigint NOT NULL,
    address_hash integer NOT NULL,
    subscriber text NOT NULL,
    address text NOT NULL,
    name text,
    terms text NOT NULL
);


--
-- Name: directory_terms; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.directory_terms (
    term text NOT NULL COLLATE pg_catalog."C",
    entry_id bigint NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: distinct_schedules; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.distinct_schedules (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: editions; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.editions (
    run_id bigint NOT NULL,
    content bytea NOT NULL
);


--
-- Name: event_runs; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.event_runs (
    event_id bigint NOT NULL,
    report text NOT NULL COLLATE pg_catalog."C",
    run_id bigint NOT NULL
);


--
-- Name: events; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.events (
    id bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    send_at timestamp with time zone,
    cancelled_at timestamp with time zone,
    listener_count integer,
    tenant text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    external_id text NOT NULL COLLATE pg_catalog."C",
    partition text COLLATE pg_catalog."C",
    payload text,
    payload_hash bytea
);


--
-- Name: events_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: events_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.events_id_seq OWNED BY reportfan.events.id;


--
-- Name: evidence; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.evidence (
    id text NOT NULL COLLATE pg_catalog."C",
    received_at timestamp with time zone NOT NULL,
    occurred_at timestamp with time zone,
    delivery_id bigint,
    attempt integer,
    is_hard_bounce boolean NOT NULL,
    event text NOT NULL,
    source text NOT NULL,
    key bytea,
    signature bytea,
    relay text,
    address text,
    original_recipient text,
    detail text NOT NULL,
    is_permanent_bounce boolean DEFAULT false NOT NULL,
    CONSTRAINT evidence_attempt_of_delivery_ck CHECK (((attempt IS NULL) OR (delivery_id IS NOT NULL)))
);


--
-- Name: finding_states; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.finding_states (
    id text NOT NULL COLLATE pg_catalog."C",
    acknowledged text,
    alerted text NOT NULL,
    alerting_until timestamp with time zone
);


--
-- Name: former_addresses; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.former_addresses (
    delivery_id bigint NOT NULL,
    address text NOT NULL COLLATE pg_catalog."C",
    address_hash integer NOT NULL
);


--
-- Name: frequency_spans; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.frequency_spans (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    subscriber text NOT NULL COLLATE pg_catalog."C",
    since timestamp with time zone NOT NULL,
    frequency text NOT NULL COLLATE pg_catalog."C",
    recorded_at timestamp with time zone NOT NULL
);


--
-- Name: history; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.history (
    "position" bigint NOT NULL,
    transaction_id bigint DEFAULT ((pg_current_xact_id())::text)::bigint NOT NULL,
    occurred_at timestamp with time zone NOT NULL,
    run_id bigint NOT NULL,
    delivery_id bigint,
    action_id bigint,
    worker_id bigint,
    date_header timestamp with time zone,
    version integer NOT NULL,
    attempt integer,
    state text NOT NULL,
    reason text,
    address text,
    template text,
    relay text,
    body_hash text,
    provider_message_id_hash integer
);


--
-- Name: history_position_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.history_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: history_position_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.history_position_seq OWNED BY reportfan.history."position";


--
-- Name: idempotency_keys; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.idempotency_keys (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone NOT NULL,
    response bytea
);


--
-- Name: identity; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.identity (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone NOT NULL,
    secret bytea NOT NULL,
    origin text NOT NULL,
    moved_to text,
    pruned_writer bigint DEFAULT 0 NOT NULL,
    pruned_position bigint DEFAULT 0 NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    last_pruned_counter_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    restriction integer
);


--
-- Name: imap_checkpoints; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.imap_checkpoints (
    mailbox text NOT NULL COLLATE pg_catalog."C",
    uid_validity bigint NOT NULL,
    uid bigint NOT NULL
);


--
-- Name: known_ids; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.known_ids (
    kind text NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    first_seen_at timestamp with time zone NOT NULL,
    absent_since timestamp with time zone,
    acknowledged_at timestamp with time zone
);


--
-- Name: last_scheduler; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.last_scheduler (
    host text NOT NULL COLLATE pg_catalog."C",
    directory text NOT NULL,
    seen_at timestamp with time zone NOT NULL
);


--
-- Name: listeners; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.listeners (
    report text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    delay_seconds double precision NOT NULL,
    coalesce_seconds double precision
);


--
-- Name: outages; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.outages (
    relay text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    probe_at timestamp with time zone NOT NULL,
    probe_count integer NOT NULL,
    last_probed_tenant text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: pauses; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.pauses (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    started_at timestamp with time zone NOT NULL,
    actor text NOT NULL,
    reason text
);


--
-- Name: postfix_queue_entries; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.postfix_queue_entries (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone NOT NULL,
    key bytea NOT NULL
);


--
-- Name: project_errors; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.project_errors (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL,
    started_at timestamp with time zone NOT NULL
);


--
-- Name: project_sources; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.project_sources (
    fingerprint text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: queue; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.queue (
    id bigint NOT NULL,
    run_id bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    virtual_time bigint NOT NULL,
    ready_at timestamp with time zone NOT NULL,
    not_before timestamp with time zone,
    priority integer NOT NULL,
    relay text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: queue_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.queue_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: queue_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.queue_id_seq OWNED BY reportfan.queue.id;


--
-- Name: rate_limit_usage; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.rate_limit_usage (
    id bigint NOT NULL,
    relay text NOT NULL COLLATE pg_catalog."C",
    occurred_at timestamp with time zone NOT NULL,
    message_count integer NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: rate_limit_usage_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.rate_limit_usage_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: rate_limit_usage_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.rate_limit_usage_id_seq OWNED BY reportfan.rate_limit_usage.id;


--
-- Name: refresh_tokens; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.refresh_tokens (
    id text NOT NULL COLLATE pg_catalog."C",
    leased_until timestamp with time zone,
    ciphertext bytea
);


--
-- Name: renames; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.renames (
    kind text NOT NULL,
    old_id text NOT NULL COLLATE pg_catalog."C",
    new_id text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: runs; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.runs (
    id bigint NOT NULL,
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    edition integer NOT NULL,
    start timestamp with time zone,
    "end" timestamp with time zone,
    start_date text COLLATE pg_catalog."C",
    end_date text COLLATE pg_catalog."C",
    due timestamp with time zone NOT NULL,
    timezone text NOT NULL,
    state text NOT NULL,
    reason text,
    priority integer NOT NULL,
    only_subscriber text,
    ordering_key text COLLATE pg_catalog."C",
    relay text COLLATE pg_catalog."C",
    version integer DEFAULT 0 NOT NULL,
    next_read_at timestamp with time zone,
    fencing_token integer DEFAULT 0 NOT NULL,
    failure_count integer DEFAULT 0 NOT NULL,
    released boolean DEFAULT false NOT NULL,
    superseded boolean DEFAULT false NOT NULL,
    frozen_at timestamp with time zone,
    done_at timestamp with time zone,
    retention_stage_started integer DEFAULT 0 NOT NULL,
    retention_stage_completed integer DEFAULT 0 NOT NULL,
    read_seconds double precision,
    row_count bigint DEFAULT 0 NOT NULL,
    retry_count bigint DEFAULT 0 NOT NULL,
    audience integer DEFAULT 0 NOT NULL,
    queued integer DEFAULT 0 NOT NULL,
    sent integer DEFAULT 0 NOT NULL,
    delivered integer DEFAULT 0 NOT NULL,
    bounced integer DEFAULT 0 NOT NULL,
    unknown integer DEFAULT 0 NOT NULL,
    rejected integer DEFAULT 0 NOT NULL,
    failed integer DEFAULT 0 NOT NULL,
    cancelled integer DEFAULT 0 NOT NULL,
    skipped integer DEFAULT 0 NOT NULL,
    is_reread boolean DEFAULT false NOT NULL,
    restriction integer DEFAULT 0 NOT NULL,
    mismatched_subscriber_count integer DEFAULT 0 NOT NULL,
    late_subscriber_count integer DEFAULT 0 NOT NULL,
    late_check_at timestamp with time zone,
    extra_delivery_count integer DEFAULT 0 NOT NULL,
    has_destinations boolean DEFAULT false NOT NULL,
    frequency text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    unselected_count integer DEFAULT 0 NOT NULL,
    last_send_at timestamp with time zone,
    CONSTRAINT runs_counts_add_up_ck CHECK ((((((((((queued + sent) + delivered) + bounced) + unknown) + rejected) + failed) + cancelled) + skipped) = audience)),
    CONSTRAINT runs_frozen_before_sending_ck CHECK (((frozen_at IS NOT NULL) OR (state <> ALL (ARRAY['sending'::text, 'done'::text])))),
    CONSTRAINT runs_frozen_once_ck CHECK (((frozen_at IS NULL) OR (next_read_at IS NULL)))
);


--
-- Name: report_attempts; Type: VIEW; Schema: reportfan; Owner: -
--

CREATE VIEW reportfan.report_attempts AS
 SELECT encode(d.key, 'hex'::text) AS key,
    r.report,
    r.tenant,
    r.period,
    r.edition,
    h.attempt,
    h.occurred_at AS at,
    h.state,
    h.reason AS reply,
    h.address,
    h.relay,
    h.template,
    h.date_header AS dated,
    h.body_hash
   FROM ((reportfan.history h
     JOIN reportfan.deliveries d ON ((d.id = h.delivery_id)))
     JOIN reportfan.runs r ON ((r.id = h.run_id)))
  WHERE (h.attempt IS NOT NULL);


--
-- Name: report_deliveries; Type: VIEW; Schema: reportfan; Owner: -
--

CREATE VIEW reportfan.report_deliveries AS
 SELECT encode(d.key, 'hex'::text) AS key,
    r.report,
    r.tenant,
    r.period,
    r.edition,
    d.copy,
    d.subscriber,
    d.address,
        CASE
            WHEN (c.delivery_id IS NULL) THEN d.state
            ELSE 'sending'::text
        END AS state,
    d.cause,
    d.reason,
    d.attempts,
    d.version
   FROM ((reportfan.deliveries d
     JOIN reportfan.runs r ON (((r.id = (d.id / 100000000)) AND (r.frozen_at IS NOT NULL))))
     LEFT JOIN reportfan.claims c ON ((c.delivery_id = d.id)));


--
-- Name: report_recipients; Type: VIEW; Schema: reportfan; Owner: -
--

CREATE VIEW reportfan.report_recipients AS
 SELECT encode(deliveries.key, 'hex'::text) AS key,
        CASE substr(deliveries.route, 1, 2)
            WHEN 'to'::text THEN 'to'::text
            WHEN 'cc'::text THEN 'cc'::text
            WHEN 'bc'::text THEN 'bcc'::text
            ELSE NULL::text
        END AS role,
        CASE substr(deliveries.route, 1, 12)
            WHEN 'destination:'::text THEN substr(deliveries.route, 13)
            ELSE NULL::text
        END AS destination
   FROM reportfan.deliveries
  WHERE (deliveries.route IS NOT NULL);


--
-- Name: report_runs; Type: VIEW; Schema: reportfan; Owner: -
--

CREATE VIEW reportfan.report_runs AS
 SELECT r.report,
    r.tenant,
    r.period,
    r.edition,
    r.start AS period_start,
    r."end" AS period_end,
    r.due,
    r.state,
    r.reason,
    r.frozen_at,
    r.done_at,
    r.audience,
    r.queued,
    r.sent,
    r.delivered,
    r.bounced,
    r.unknown,
    r.rejected,
    r.failed,
    r.cancelled,
    r.skipped
   FROM reportfan.runs r;


--
-- Name: row_chunks; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.row_chunks (
    run_id bigint NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C",
    chunk_index integer NOT NULL,
    content bytea NOT NULL,
    first_owner text COLLATE pg_catalog."C"
);
ALTER TABLE ONLY reportfan.row_chunks ALTER COLUMN content SET STORAGE EXTERNAL;


--
-- Name: runs_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: runs_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.runs_id_seq OWNED BY reportfan.runs.id;


--
-- Name: send_times; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.send_times (
    first_id bigint NOT NULL,
    last_id bigint NOT NULL,
    send_at timestamp with time zone NOT NULL,
    timezone text NOT NULL
);


--
-- Name: sessions; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.sessions (
    digest bytea NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    expires_at timestamp with time zone NOT NULL,
    token_digest bytea,
    issuer text,
    subject text,
    group_names text,
    selected_role text
);


--
-- Name: subscriber_choices; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.subscriber_choices (
    tenant text NOT NULL COLLATE pg_catalog."C",
    report text NOT NULL COLLATE pg_catalog."C",
    subscriber text NOT NULL COLLATE pg_catalog."C",
    setting text NOT NULL,
    value text NOT NULL,
    source_value text,
    chosen_at timestamp with time zone NOT NULL,
    chosen_by text NOT NULL
);


--
-- Name: subscriber_requests; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.subscriber_requests (
    subject_hash text NOT NULL COLLATE pg_catalog."C",
    requested_at timestamp with time zone NOT NULL
);


--
-- Name: suppressions; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.suppressions (
    id bigint NOT NULL,
    started_at timestamp with time zone NOT NULL,
    lifted_at timestamp with time zone,
    subject_hash text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    category text NOT NULL,
    report text COLLATE pg_catalog."C",
    subscriber text COLLATE pg_catalog."C",
    address text COLLATE pg_catalog."C",
    source text NOT NULL,
    reason text,
    ends_at timestamp with time zone
);


--
-- Name: suppressions_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.suppressions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: suppressions_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.suppressions_id_seq OWNED BY reportfan.suppressions.id;


--
-- Name: templates; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.templates (
    version text NOT NULL COLLATE pg_catalog."C",
    files text NOT NULL
);


--
-- Name: tenants; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.tenants (
    id text NOT NULL COLLATE pg_catalog."C",
    timezone text NOT NULL,
    fields bytea NOT NULL
);


--
-- Name: tokens; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.tokens (
    name text NOT NULL COLLATE pg_catalog."C",
    digest bytea NOT NULL,
    role text NOT NULL,
    tenants text,
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    revoked_at timestamp with time zone
);


--
-- Name: unconfirmed_counters; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.unconfirmed_counters (
    id text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: workers; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.workers (
    id bigint NOT NULL,
    name text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    lease_until timestamp with time zone NOT NULL,
    confirmed_origin text
);


--
-- Name: workers_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.workers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: workers_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.workers_id_seq OWNED BY reportfan.workers.id;


--
-- Name: audit_log id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.audit_log ALTER COLUMN id SET DEFAULT nextval('reportfan.audit_log_id_seq'::regclass);


--
-- Name: events id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.events ALTER COLUMN id SET DEFAULT nextval('reportfan.events_id_seq'::regclass);


--
-- Name: history position; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.history ALTER COLUMN "position" SET DEFAULT nextval('reportfan.history_position_seq'::regclass);


--
-- Name: queue id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.queue ALTER COLUMN id SET DEFAULT nextval('reportfan.queue_id_seq'::regclass);


--
-- Name: rate_limit_usage id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.rate_limit_usage ALTER COLUMN id SET DEFAULT nextval('reportfan.rate_limit_usage_id_seq'::regclass);


--
-- Name: runs id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.runs ALTER COLUMN id SET DEFAULT nextval('reportfan.runs_id_seq'::regclass);


--
-- Name: suppressions id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.suppressions ALTER COLUMN id SET DEFAULT nextval('reportfan.suppressions_id_seq'::regclass);


--
-- Name: workers id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.workers ALTER COLUMN id SET DEFAULT nextval('reportfan.workers_id_seq'::regclass);


--
-- Data for Name: alembic_version; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.alembic_version (version_num) FROM stdin;
0002
\.


--
-- Data for Name: audit_log; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.audit_log (id, occurred_at, actor, command, tenant, summary, reason) FROM stdin;
1	2027-01-08 17:15:22.386+00	operator@host	replay	acme	shipments 2025-11-03, tenant acme: 3 to send	\N
2	2027-01-08 17:15:23.407+00	operator@host	replay	acme	shipments 2025-11-04, tenant acme: 3 to send	\N
3	2027-01-08 17:15:23.597+00	operator@host	suppress	\N	added 1 address	\N
4	2027-01-08 17:15:23.665+00	operator@host	token create	\N	ana: support for all tenants	\N
\.


--
-- Data for Name: audit_targets; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.audit_targets (entry_id, "position", tenant, report, period, key, outcome, mail_count) FROM stdin;
1	0	acme	shipments	2025-11-03	\N	queued	3
2	0	acme	shipments	2025-11-04	\N	queued	3
3	0		\N	\N	\N	added to the do-not-mail list	\N
4	0	\N	\N	\N	\N	token created	\N
\.


--
-- Data for Name: claims; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.claims (delivery_id, worker_id, batch_number, relay, intent, outcome) FROM stdin;
\.


--
-- Data for Name: clock_gaps; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.clock_gaps ("position", started_at, ended_at) FROM stdin;
\.


--
-- Data for Name: commit_counters; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.commit_counters (id, commit_count, observed_count, observed_at) FROM stdin;
01a2f64c43ac718a8277f21cbe97c171	5	\N	\N
01a2f64c4185705dbd469c2d26d1955f	19	\N	\N
\.


--
-- Data for Name: component_errors; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.component_errors (component, message, started_at) FROM stdin;
\.


--
-- Data for Name: connection_slots; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.connection_slots (relay, worker_id, connections) FROM stdin;
\.


--
-- Data for Name: consumers; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.consumers (name, transaction_id, "position", acknowledged_at, pruned_at_start_transaction_id, pruned_at_start_position) FROM stdin;
\.


--
-- Data for Name: cursors; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.cursors (report, tenant, calendars, watermark, next_due, first_seen_at, is_initial_tenant, is_absent, returned_at, rewound_from, frequency, is_original, retired_at, span_version) FROM stdin;
shipments	acme	[{"calendar":{"timezone":"UTC","period_timezone":"UTC","every":"day","at":"07:00:00","settle":"PT60S"}}]	2027-01-08 00:00:00+00	2027-01-09 07:00:00+00	2027-01-08 17:15:22.386+00	t	f	\N	\N		t	\N	0
\.


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.deliveries (id, next_attempt_at, original_date_header, version, copy, attempts, retry_budget_used, crash_count, row_count, subscriber_hash, address_hash, retry_refunded, key, subscriber, address, owners, fields, template, state, cause, reason, route) FROM stdin;
100000000	\N	\N	1	0	1	1	\N	1	64810935	-5130479	f	\\x95b52bbdbef674c605549202560692bfe52bb21b168b5bbd62afb3f414957729	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	c69f5f09233a	sent	\N	\N	\N
100000001	\N	\N	1	0	1	1	\N	1	-1697268211	1716769040	f	\\x910dc655cd25f808024c8e984341e5732203952afa60eaff1f8758ecf9cb8bd2	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	c69f5f09233a	rejected	refused	550 5.1.1 No such user	\N
100000002	\N	\N	1	0	1	1	\N	1	-304968037	-1478684976	f	\\xb4f7fc14e1c073ddd7d5986f9b2fe04f90bad7d32034437ab7f51a7a78dca14c	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	c69f5f09233a	unknown	\N	The whole mail was written, but no answer came. The relay closed the connection.	\N
200000000	\N	\N	0	0	0	0	\N	1	64810935	-5130479	f	\\x29ccddac0135d252ad5e24bfedc7702ee0fd7c453b55a14fa0289ad3f326f623	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	c69f5f09233a	queued	\N	\N	\N
200000001	\N	\N	0	0	0	0	\N	1	-1697268211	1716769040	f	\\x905ab5e1a7157b131301d3ff73d083c4fc91b70d4434aa143b32cbf97ce88d21	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	c69f5f09233a	queued	\N	\N	\N
200000002	\N	\N	0	0	0	0	\N	1	-304968037	-1478684976	f	\\x9bd0bc2d5936dfeb1165dc1f895b4be6880069fa9fc72c4fdfcadfab1dcfc379	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	c69f5f09233a	queued	\N	\N	\N
\.


--
-- Data for Name: destination_counts; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.destination_counts (run_id, route, queued, sent, delivered, bounced, unknown, rejected, failed, cancelled, skipped) FROM stdin;
\.


--
-- Data for Name: directory_backlog; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.directory_backlog (last_id, first_id) FROM stdin;
199999999	100000000
299999999	200000000
\.


--
-- Data for Name: directory_entries; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.directory_entries (id, delivery_id, address_hash, subscriber, address, name, terms) FROM stdin;
\.


--
-- Data for Name: directory_terms; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.directory_terms (term, entry_id, tenant) FROM stdin;
\.


--
-- Data for Name: distinct_schedules; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.distinct_schedules (report, tenant) FROM stdin;
\.


--
-- Data for Name: editions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.editions (run_id, content) FROM stdin;
1	\\xde0010a67265706f7274a9736869706d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3033a57374617274d6ff6907f080a3656e64d6ff69094200aa73746172745f64617465aa323032352d31312d3033a8656e645f64617465aa323032352d31312d3034a3647565d6ff6909a470a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2b0737562736372696265725f747970657385a674656e616e74a474657874a26964a26964a56f776e6572a7696e7465676572a5656d61696ca474657874a46e616d65a474657874ac636f6c756d6e5f747970657381a9736869706d656e747384a674656e616e74a474657874a973656c6c65725f6964a26964a46974656da474657874aa757064617465645f6174a7696e7374616e74a96672657175656e6379a3646179
2	\\xde0010a67265706f7274a9736869706d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3034a57374617274d6ff69094200a3656e64d6ff690a9380aa73746172745f64617465aa323032352d31312d3034a8656e645f64617465aa323032352d31312d3035a3647565d6ff690af5f0a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2b0737562736372696265725f747970657385a674656e616e74a474657874a26964a26964a56f776e6572a7696e7465676572a5656d61696ca474657874a46e616d65a474657874ac636f6c756d6e5f747970657381a9736869706d656e747384a674656e616e74a474657874a973656c6c65725f6964a26964a46974656da474657874aa757064617465645f6174a7696e7374616e74a96672657175656e6379a3646179
\.


--
-- Data for Name: event_runs; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.event_runs (event_id, report, run_id) FROM stdin;
\.


--
-- Data for Name: events; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.events (id, created_at, send_at, cancelled_at, listener_count, tenant, kind, external_id, partition, payload, payload_hash) FROM stdin;
1	2027-01-08 17:15:23.76+00	\N	\N	\N	acme	shipped	first	\N	{}	\N
\.


--
-- Data for Name: evidence; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.evidence (id, received_at, occurred_at, delivery_id, attempt, is_hard_bounce, event, source, key, signature, relay, address, original_recipient, detail, is_permanent_bounce) FROM stdin;
\.


--
-- Data for Name: finding_states; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.finding_states (id, acknowledged, alerted, alerting_until) FROM stdin;
\.


--
-- Data for Name: former_addresses; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.former_addresses (delivery_id, address, address_hash) FROM stdin;
\.


--
-- Data for Name: frequency_spans; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.frequency_spans (report, tenant, subscriber, since, frequency, recorded_at) FROM stdin;
\.


--
-- Data for Name: history; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.history ("position", transaction_id, occurred_at, run_id, delivery_id, action_id, worker_id, date_header, version, attempt, state, reason, address, template, relay, body_hash, provider_message_id_hash) FROM stdin;
1	727	2027-01-08 17:15:22.433+00	1	\N	1	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N	\N
2	727	2027-01-08 17:15:22.433+00	1	\N	1	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N	\N
3	728	2027-01-08 17:15:22.479+00	1	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N	\N
4	740	2027-01-08 17:15:22.975063+00	1	100000000	\N	1	2027-01-08 17:15:22+00	1	1	sent	250 2.0.0 Ok: queued as 3	s1@acme.test	c69f5f09233a	default	1da104e139c02421df2780cbebcbfebeed39c544050a986cac659dbddbdabb48	\N
5	740	2027-01-08 17:15:22.986154+00	1	100000001	\N	1	\N	1	1	rejected	550 5.1.1 No such user	s2@acme.test	c69f5f09233a	default	\N	\N
6	740	2027-01-08 17:15:22.99472+00	1	100000002	\N	1	2027-01-08 17:15:22+00	1	1	unknown	The whole mail was written, but no answer came. The relay closed the connection.	s3@acme.test	c69f5f09233a	default	ef52adf5fc00cacc21f7345169d72d40b1fad4580e174944c367bd2ddaae8f1e	\N
7	740	2027-01-08 17:15:22.993+00	1	\N	\N	\N	\N	3	\N	done	\N	\N	\N	\N	\N	\N
8	744	2027-01-08 17:15:23.445+00	2	\N	2	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N	\N
9	744	2027-01-08 17:15:23.445+00	2	\N	2	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N	\N
10	745	2027-01-08 17:15:23.485+00	2	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N	\N
\.


--
-- Data for Name: idempotency_keys; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.idempotency_keys (id, created_at, response) FROM stdin;
\.


--
-- Data for Name: identity; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.identity (id, created_at, secret, origin, moved_to, pruned_writer, pruned_position, generation, last_pruned_counter_id, restriction) FROM stdin;
8977123184fd809e6b815d3a7f0541ec	2027-01-08 17:15:21.419+00	\\x2a144e193d71e2ba79d778bab33bd1be599e89ca79f4667544c53343d88da510	cluster 7728486635895689427, database 5, table 16522, timeline 00000001	\N	0	0	0		0
\.


--
-- Data for Name: imap_checkpoints; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.imap_checkpoints (mailbox, uid_validity, uid) FROM stdin;
\.


--
-- Data for Name: known_ids; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.known_ids (kind, id, first_seen_at, absent_since, acknowledged_at) FROM stdin;
report	shipments	2027-01-08 17:15:22.386+00	\N	\N
tenant	acme	2027-01-08 17:15:22.386+00	\N	\N
\.


--
-- Data for Name: last_scheduler; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.last_scheduler (host, directory, seen_at) FROM stdin;
\.


--
-- Data for Name: listeners; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.listeners (report, kind, delay_seconds, coalesce_seconds) FROM stdin;
\.


--
-- Data for Name: outages; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.outages (relay, tenant, reason, started_at, probe_at, probe_count, last_probed_tenant) FROM stdin;
\.


--
-- Data for Name: pauses; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.pauses (report, tenant, period, started_at, actor, reason) FROM stdin;
\.


--
-- Data for Name: postfix_queue_entries; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.postfix_queue_entries (id, created_at, key) FROM stdin;
\.


--
-- Data for Name: project_errors; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.project_errors (report, tenant, message, started_at) FROM stdin;
\.


--
-- Data for Name: project_sources; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.project_sources (fingerprint) FROM stdin;
\.


--
-- Data for Name: queue; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.queue (id, run_id, first, last, virtual_time, ready_at, not_before, priority, relay, tenant) FROM stdin;
3	2	200000000	200000002	0	2027-01-08 17:15:23.485+00	\N	2	default	acme
\.


--
-- Data for Name: rate_limit_usage; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.rate_limit_usage (id, relay, occurred_at, message_count) FROM stdin;
\.


--
-- Data for Name: refresh_tokens; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.refresh_tokens (id, leased_until, ciphertext) FROM stdin;
\.


--
-- Data for Name: renames; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.renames (kind, old_id, new_id) FROM stdin;
\.


--
-- Data for Name: row_chunks; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.row_chunks (run_id, owner, chunk_index, content, first_owner) FROM stdin;
1	3	0	\\x28b52ffd640c002d0300e40483a131c455919304a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3033c72b0992b32031323a30303a3030c71302a132c455919305023233c4559193060333080006470076c15c07e700635c9877ce9442b60905df730a89	1
2	3	0	\\x28b52ffd640c002d0300e40483a131c455919304a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3034c72b0992b32031323a30303a3030c71302a132c455919305023233c4559193060333080006470076c15c07e700635c9877ce9442b609051e8aa2b4	1
\.


--
-- Data for Name: runs; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.runs (id, report, tenant, period, edition, start, "end", start_date, end_date, due, timezone, state, reason, priority, only_subscriber, ordering_key, relay, version, next_read_at, fencing_token, failure_count, released, superseded, frozen_at, done_at, retention_stage_started, retention_stage_completed, read_seconds, row_count, retry_count, audience, queued, sent, delivered, bounced, unknown, rejected, failed, cancelled, skipped, is_reread, restriction, mismatched_subscriber_count, late_subscriber_count, late_check_at, extra_delivery_count, has_destinations, frequency, unselected_count, last_send_at) FROM stdin;
1	shipments	acme	2025-11-03	1	2025-11-03 00:00:00+00	2025-11-04 00:00:00+00	2025-11-03	2025-11-04	2025-11-04 07:00:00+00	UTC	done	\N	2	\N	\N	default	3	\N	2	0	f	f	2027-01-08 17:15:22.479+00	2027-01-08 17:15:22.993+00	0	0	0.022506029999931343	3	0	3	0	1	0	0	1	1	0	0	0	f	0	0	0	2027-01-08 17:30:22.479+00	0	f		0	\N
2	shipments	acme	2025-11-04	1	2025-11-04 00:00:00+00	2025-11-05 00:00:00+00	2025-11-04	2025-11-05	2025-11-05 07:00:00+00	UTC	sending	\N	2	\N	\N	default	2	\N	2	0	f	f	2027-01-08 17:15:23.485+00	\N	0	0	0.021418919997813646	3	0	3	3	0	0	0	0	0	0	0	0	f	0	0	0	2027-01-08 17:30:23.485+00	0	f		0	\N
\.


--
-- Data for Name: send_times; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.send_times (first_id, last_id, send_at, timezone) FROM stdin;
\.


--
-- Data for Name: sessions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.sessions (digest, name, expires_at, token_digest, issuer, subject, group_names, selected_role) FROM stdin;
\.


--
-- Data for Name: subscriber_choices; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.subscriber_choices (tenant, report, subscriber, setting, value, source_value, chosen_at, chosen_by) FROM stdin;
\.


--
-- Data for Name: subscriber_requests; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.subscriber_requests (subject_hash, requested_at) FROM stdin;
\.


--
-- Data for Name: suppressions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.suppressions (id, started_at, lifted_at, subject_hash, tenant, category, report, subscriber, address, source, reason, ends_at) FROM stdin;
1	2027-01-08 17:15:23.597+00	\N	9d0acedfbe8e0f26d08cc464f1766db4		manual	\N	\N	s2@acme.test	operator@host	\N	\N
\.


--
-- Data for Name: templates; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.templates (version, files) FROM stdin;
c69f5f09233a	{"subject":"Shipments for {{ period.label }}","body.html":"<p>Hello {{ subscriber.name }}</p>{% for row in data.shipments %}<p>{{ row.item }}</p>{% endfor %}","body.txt":"Hello {{ subscriber.name }}:{% for row in data.shipments %} [{{ row.item }}]{% endfor %}","phrases.json":"{\\"en\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Others\\", \\"more_rows\\": \\"Showing {shown} of {count} rows. All of them are in the accompanying file.\\", \\"all_rows\\": \\"all rows\\", \\"nothing\\": \\"There is nothing to report for this period.\\", \\"late\\": \\"Reported late, from earlier periods\\", \\"correction\\": \\"Correction\\", \\"corrected\\": \\"This report replaces any that you had for the same period.\\", \\"sent_to\\": \\"Sent to\\", \\"unsubscribe\\": \\"Unsubscribe\\", \\"subtotal\\": \\"Subtotal\\", \\"previous\\": \\"Previous\\", \\"change_from\\": \\"from {value}\\", \\"unchanged\\": \\"No change\\", \\"percentage_points\\": \\"{value} pp\\", \\"manage\\": \\"Your reports and settings\\", \\"manage_or_unsubscribe\\": \\"Change settings or unsubscribe\\", \\"download_files\\": \\"Download your files\\", \\"download_until\\": \\"The links work until {date}.\\"}, \\"de\\": {\\"total\\": \\"Summe\\", \\"others\\": \\"Weitere\\", \\"more_rows\\": \\"{shown} von {count} Zeilen. Alle stehen in der zugeh\\\\u00f6rigen Datei.\\", \\"all_rows\\": \\"alle Zeilen\\", \\"nothing\\": \\"F\\\\u00fcr diesen Zeitraum gibt es nichts zu berichten.\\", \\"late\\": \\"Nachtr\\\\u00e4ge aus fr\\\\u00fcheren Zeitr\\\\u00e4umen\\", \\"correction\\": \\"Korrektur\\", \\"corrected\\": \\"Dieser Bericht ersetzt fr\\\\u00fchere Berichte f\\\\u00fcr denselben Zeitraum.\\", \\"sent_to\\": \\"Gesendet an\\", \\"unsubscribe\\": \\"Abbestellen\\", \\"subtotal\\": \\"Zwischensumme\\", \\"previous\\": \\"Zuvor\\", \\"change_from\\": \\"gg\\\\u00fc. {value}\\", \\"unchanged\\": \\"Unver\\\\u00e4ndert\\", \\"percentage_points\\": \\"{value} Pp.\\", \\"manage\\": \\"Ihre Berichte und Einstellungen\\", \\"manage_or_unsubscribe\\": \\"Einstellungen \\\\u00e4ndern oder abbestellen\\", \\"download_files\\": \\"Ihre Dateien herunterladen\\", \\"download_until\\": \\"Die Links gelten bis {date}.\\"}, \\"es\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Otros\\", \\"more_rows\\": \\"Se muestran {shown} de {count} filas. Todas est\\\\u00e1n en el archivo correspondiente.\\", \\"all_rows\\": \\"todas las filas\\", \\"nothing\\": \\"No hay nada que informar en este periodo.\\", \\"late\\": \\"Registros tard\\\\u00edos de periodos anteriores\\", \\"correction\\": \\"Correcci\\\\u00f3n\\", \\"corrected\\": \\"Este informe sustituye a los anteriores del mismo periodo.\\", \\"sent_to\\": \\"Enviado a\\", \\"unsubscribe\\": \\"Darse de baja\\", \\"subtotal\\": \\"Subtotal\\", \\"previous\\": \\"Anterior\\", \\"change_from\\": \\"frente a {value}\\", \\"unchanged\\": \\"Sin cambios\\", \\"percentage_points\\": \\"{value} p. p.\\", \\"manage\\": \\"Sus informes y ajustes\\", \\"manage_or_unsubscribe\\": \\"Cambiar ajustes o darse de baja\\", \\"download_files\\": \\"Descargar sus archivos\\", \\"download_until\\": \\"Los enlaces son v\\\\u00e1lidos hasta el {date}.\\"}, \\"fr\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Autres\\", \\"more_rows\\": \\"{shown} lignes sur {count}. Toutes figurent dans le fichier associ\\\\u00e9.\\", \\"all_rows\\": \\"toutes les lignes\\", \\"nothing\\": \\"Rien \\\\u00e0 signaler pour cette p\\\\u00e9riode.\\", \\"late\\": \\"Ajouts tardifs des p\\\\u00e9riodes pr\\\\u00e9c\\\\u00e9dentes\\", \\"correction\\": \\"Rectificatif\\", \\"corrected\\": \\"Ce rapport remplace les pr\\\\u00e9c\\\\u00e9dents pour la m\\\\u00eame p\\\\u00e9riode.\\", \\"sent_to\\": \\"Envoy\\\\u00e9 \\\\u00e0\\", \\"unsubscribe\\": \\"Se d\\\\u00e9sabonner\\", \\"subtotal\\": \\"Sous-total\\", \\"previous\\": \\"Pr\\\\u00e9c\\\\u00e9dent\\", \\"change_from\\": \\"contre {value}\\", \\"unchanged\\": \\"Inchang\\\\u00e9\\", \\"percentage_points\\": \\"{value} pt\\", \\"manage\\": \\"Vos rapports et r\\\\u00e9glages\\", \\"manage_or_unsubscribe\\": \\"Modifier les r\\\\u00e9glages ou se d\\\\u00e9sabonner\\", \\"download_files\\": \\"T\\\\u00e9l\\\\u00e9charger vos fichiers\\", \\"download_until\\": \\"Les liens sont valables jusqu'au {date}.\\"}, \\"ja\\": {\\"total\\": \\"\\\\u5408\\\\u8a08\\", \\"others\\": \\"\\\\u305d\\\\u306e\\\\u4ed6\\", \\"more_rows\\": \\"\\\\u5168{count}\\\\u4ef6\\\\u306e\\\\u3046\\\\u3061{shown}\\\\u4ef6\\\\u3092\\\\u8868\\\\u793a\\\\u3057\\\\u3066\\\\u3044\\\\u307e\\\\u3059\\\\u3002\\\\u5168\\\\u4ef6\\\\u306f\\\\u5225\\\\u30d5\\\\u30a1\\\\u30a4\\\\u30eb\\\\u3092\\\\u3054\\\\u89a7\\\\u304f\\\\u3060\\\\u3055\\\\u3044\\\\u3002\\", \\"all_rows\\": \\"\\\\u5168\\\\u4ef6\\", \\"nothing\\": \\"\\\\u3053\\\\u306e\\\\u671f\\\\u9593\\\\u306e\\\\u5831\\\\u544a\\\\u306f\\\\u3042\\\\u308a\\\\u307e\\\\u305b\\\\u3093\\\\u3002\\", \\"late\\": \\"\\\\u4ee5\\\\u524d\\\\u306e\\\\u671f\\\\u9593\\\\u306e\\\\u8ffd\\\\u52a0\\\\u5206\\", \\"correction\\": \\"\\\\u8a02\\\\u6b63\\", \\"corrected\\": \\"\\\\u3053\\\\u306e\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u306f\\\\u3001\\\\u540c\\\\u3058\\\\u671f\\\\u9593\\\\u306e\\\\u4ee5\\\\u524d\\\\u306e\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u306b\\\\u4ee3\\\\u308f\\\\u308b\\\\u3082\\\\u306e\\\\u3067\\\\u3059\\\\u3002\\", \\"sent_to\\": \\"\\\\u9001\\\\u4fe1\\\\u5148\\", \\"unsubscribe\\": \\"\\\\u914d\\\\u4fe1\\\\u505c\\\\u6b62\\", \\"subtotal\\": \\"\\\\u5c0f\\\\u8a08\\", \\"previous\\": \\"\\\\u524d\\\\u56de\\", \\"change_from\\": \\"\\\\u524d\\\\u56de {value}\\", \\"unchanged\\": \\"\\\\u5909\\\\u5316\\\\u306a\\\\u3057\\", \\"percentage_points\\": \\"{value}\\\\u30dd\\\\u30a4\\\\u30f3\\\\u30c8\\", \\"manage\\": \\"\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u3068\\\\u8a2d\\\\u5b9a\\", \\"manage_or_unsubscribe\\": \\"\\\\u8a2d\\\\u5b9a\\\\u306e\\\\u5909\\\\u66f4\\\\u30fb\\\\u914d\\\\u4fe1\\\\u505c\\\\u6b62\\", \\"download_files\\": \\"\\\\u30d5\\\\u30a1\\\\u30a4\\\\u30eb\\\\u3092\\\\u30c0\\\\u30a6\\\\u30f3\\\\u30ed\\\\u30fc\\\\u30c9\\", \\"download_until\\": \\"\\\\u30ea\\\\u30f3\\\\u30af\\\\u306e\\\\u6709\\\\u52b9\\\\u671f\\\\u9650\\\\u306f{date}\\\\u3067\\\\u3059\\\\u3002\\"}, \\"he\\": {\\"total\\": \\"\\\\u05e1\\\\u05d4\\\\u05f4\\\\u05db\\", \\"others\\": \\"\\\\u05d0\\\\u05d7\\\\u05e8\\\\u05d9\\\\u05dd\\", \\"more_rows\\": \\"\\\\u05de\\\\u05d5\\\\u05e6\\\\u05d2\\\\u05d5\\\\u05ea {shown} \\\\u05de\\\\u05ea\\\\u05d5\\\\u05da {count} \\\\u05e9\\\\u05d5\\\\u05e8\\\\u05d5\\\\u05ea. \\\\u05db\\\\u05d5\\\\u05dc\\\\u05df \\\\u05e0\\\\u05de\\\\u05e6\\\\u05d0\\\\u05d5\\\\u05ea \\\\u05d1\\\\u05e7\\\\u05d5\\\\u05d1\\\\u05e5 \\\\u05d4\\\\u05e0\\\\u05dc\\\\u05d5\\\\u05d5\\\\u05d4.\\", \\"all_rows\\": \\"\\\\u05db\\\\u05dc \\\\u05d4\\\\u05e9\\\\u05d5\\\\u05e8\\\\u05d5\\\\u05ea\\", \\"nothing\\": \\"\\\\u05d0\\\\u05d9\\\\u05df \\\\u05de\\\\u05d4 \\\\u05dc\\\\u05d3\\\\u05d5\\\\u05d5\\\\u05d7 \\\\u05d1\\\\u05ea\\\\u05e7\\\\u05d5\\\\u05e4\\\\u05d4 \\\\u05d6\\\\u05d5.\\", \\"late\\": \\"\\\\u05d3\\\\u05d9\\\\u05d5\\\\u05d5\\\\u05d7\\\\u05d9\\\\u05dd \\\\u05de\\\\u05d0\\\\u05d5\\\\u05d7\\\\u05e8\\\\u05d9\\\\u05dd \\\\u05de\\\\u05ea\\\\u05e7\\\\u05d5\\\\u05e4\\\\u05d5\\\\u05ea \\\\u05e7\\\\u05d5\\\\u05d3\\\\u05de\\\\u05d5\\\\u05ea\\", \\"correction\\": \\"\\\\u05ea\\\\u05d9\\\\u05e7\\\\u05d5\\\\u05df\\", \\"corrected\\": \\"\\\\u05d3\\\\u05d5\\\\u05d7 \\\\u05d6\\\\u05d4 \\\\u05de\\\\u05d7\\\\u05dc\\\\u05d9\\\\u05e3 \\\\u05db\\\\u05dc \\\\u05d3\\\\u05d5\\\\u05d7 \\\\u05e7\\\\u05d5\\\\u05d3\\\\u05dd \\\\u05dc\\\\u05d0\\\\u05d5\\\\u05ea\\\\u05d4 \\\\u05ea\\\\u05e7\\\\u05d5\\\\u05e4\\\\u05d4.\\", \\"sent_to\\": \\"\\\\u05e0\\\\u05e9\\\\u05dc\\\\u05d7 \\\\u05d0\\\\u05dc\\", \\"unsubscribe\\": \\"\\\\u05d4\\\\u05e1\\\\u05e8\\\\u05d4 \\\\u05de\\\\u05e8\\\\u05e9\\\\u05d9\\\\u05de\\\\u05ea \\\\u05d4\\\\u05ea\\\\u05e4\\\\u05d5\\\\u05e6\\\\u05d4\\", \\"subtotal\\": \\"\\\\u05e1\\\\u05d9\\\\u05db\\\\u05d5\\\\u05dd \\\\u05d1\\\\u05d9\\\\u05e0\\\\u05d9\\\\u05d9\\\\u05dd\\", \\"previous\\": \\"\\\\u05e7\\\\u05d5\\\\u05d3\\\\u05dd\\", \\"change_from\\": \\"\\\\u05dc\\\\u05e2\\\\u05d5\\\\u05de\\\\u05ea {value}\\", \\"unchanged\\": \\"\\\\u05dc\\\\u05dc\\\\u05d0 \\\\u05e9\\\\u05d9\\\\u05e0\\\\u05d5\\\\u05d9\\", \\"percentage_points\\": \\"{value} \\\\u05e0\\\\u05e7\\\\u05d5\\\\u05d3\\\\u05d5\\\\u05ea \\\\u05d0\\\\u05d7\\\\u05d5\\\\u05d6\\", \\"manage\\": \\"\\\\u05d4\\\\u05d3\\\\u05d5\\\\u05d7\\\\u05d5\\\\u05ea \\\\u05d5\\\\u05d4\\\\u05d4\\\\u05d2\\\\u05d3\\\\u05e8\\\\u05d5\\\\u05ea \\\\u05e9\\\\u05dc\\\\u05da\\", \\"manage_or_unsubscribe\\": \\"\\\\u05e9\\\\u05d9\\\\u05e0\\\\u05d5\\\\u05d9 \\\\u05d4\\\\u05d2\\\\u05d3\\\\u05e8\\\\u05d5\\\\u05ea \\\\u05d0\\\\u05d5 \\\\u05d4\\\\u05e1\\\\u05e8\\\\u05d4 \\\\u05de\\\\u05e8\\\\u05e9\\\\u05d9\\\\u05de\\\\u05ea \\\\u05d4\\\\u05ea\\\\u05e4\\\\u05d5\\\\u05e6\\\\u05d4\\", \\"download_files\\": \\"\\\\u05d4\\\\u05d5\\\\u05e8\\\\u05d3\\\\u05ea \\\\u05d4\\\\u05e7\\\\u05d1\\\\u05e6\\\\u05d9\\\\u05dd\\", \\"download_until\\": \\"\\\\u05d4\\\\u05e7\\\\u05d9\\\\u05e9\\\\u05d5\\\\u05e8\\\\u05d9\\\\u05dd \\\\u05ea\\\\u05e7\\\\u05e4\\\\u05d9\\\\u05dd \\\\u05e2\\\\u05d3 {date}.\\"}, \\"ar\\": {\\"total\\": \\"\\\\u0627\\\\u0644\\\\u0625\\\\u062c\\\\u0645\\\\u0627\\\\u0644\\\\u064a\\", \\"others\\": \\"\\\\u0623\\\\u062e\\\\u0631\\\\u0649\\", \\"more_rows\\": \\"\\\\u0627\\\\u0644\\\\u0635\\\\u0641\\\\u0648\\\\u0641 \\\\u0627\\\\u0644\\\\u0645\\\\u0639\\\\u0631\\\\u0648\\\\u0636\\\\u0629: {shown} \\\\u0645\\\\u0646 {count}. \\\\u062c\\\\u0645\\\\u064a\\\\u0639\\\\u0647\\\\u0627 \\\\u0641\\\\u064a \\\\u0627\\\\u0644\\\\u0645\\\\u0644\\\\u0641 \\\\u0627\\\\u0644\\\\u0645\\\\u0635\\\\u0627\\\\u062d\\\\u0628.\\", \\"all_rows\\": \\"\\\\u0643\\\\u0644 \\\\u0627\\\\u0644\\\\u0635\\\\u0641\\\\u0648\\\\u0641\\", \\"nothing\\": \\"\\\\u0644\\\\u0627 \\\\u062a\\\\u0648\\\\u062c\\\\u062f \\\\u0628\\\\u064a\\\\u0627\\\\u0646\\\\u0627\\\\u062a \\\\u0644\\\\u0647\\\\u0630\\\\u0647 \\\\u0627\\\\u0644\\\\u0641\\\\u062a\\\\u0631\\\\u0629.\\", \\"late\\": \\"\\\\u0628\\\\u064a\\\\u0627\\\\u0646\\\\u0627\\\\u062a \\\\u0645\\\\u062a\\\\u0623\\\\u062e\\\\u0631\\\\u0629 \\\\u0645\\\\u0646 \\\\u0641\\\\u062a\\\\u0631\\\\u0627\\\\u062a \\\\u0633\\\\u0627\\\\u0628\\\\u0642\\\\u0629\\", \\"correction\\": \\"\\\\u062a\\\\u0635\\\\u062d\\\\u064a\\\\u062d\\", \\"corrected\\": \\"\\\\u064a\\\\u062d\\\\u0644 \\\\u0647\\\\u0630\\\\u0627 \\\\u0627\\\\u0644\\\\u062a\\\\u0642\\\\u0631\\\\u064a\\\\u0631 \\\\u0645\\\\u062d\\\\u0644 \\\\u0623\\\\u064a \\\\u062a\\\\u0642\\\\u0631\\\\u064a\\\\u0631 \\\\u0633\\\\u0627\\\\u0628\\\\u0642 \\\\u0639\\\\u0646 \\\\u0627\\\\u0644\\\\u0641\\\\u062a\\\\u0631\\\\u0629 \\\\u0646\\\\u0641\\\\u0633\\\\u0647\\\\u0627.\\", \\"sent_to\\": \\"\\\\u0623\\\\u064f\\\\u0631\\\\u0633\\\\u0644 \\\\u0625\\\\u0644\\\\u0649\\", \\"unsubscribe\\": \\"\\\\u0625\\\\u0644\\\\u063a\\\\u0627\\\\u0621 \\\\u0627\\\\u0644\\\\u0627\\\\u0634\\\\u062a\\\\u0631\\\\u0627\\\\u0643\\", \\"subtotal\\": \\"\\\\u0627\\\\u0644\\\\u0645\\\\u062c\\\\u0645\\\\u0648\\\\u0639 \\\\u0627\\\\u0644\\\\u0641\\\\u0631\\\\u0639\\\\u064a\\", \\"previous\\": \\"\\\\u0627\\\\u0644\\\\u0633\\\\u0627\\\\u0628\\\\u0642\\", \\"change_from\\": \\"\\\\u0645\\\\u0642\\\\u0627\\\\u0628\\\\u0644 {value}\\", \\"unchanged\\": \\"\\\\u062f\\\\u0648\\\\u0646 \\\\u062a\\\\u063a\\\\u064a\\\\u064a\\\\u0631\\", \\"percentage_points\\": \\"{value} \\\\u0646\\\\u0642\\\\u0637\\\\u0629 \\\\u0645\\\\u0626\\\\u0648\\\\u064a\\\\u0629\\", \\"manage\\": \\"\\\\u062a\\\\u0642\\\\u0627\\\\u0631\\\\u064a\\\\u0631\\\\u0643 \\\\u0648\\\\u0625\\\\u0639\\\\u062f\\\\u0627\\\\u062f\\\\u0627\\\\u062a\\\\u0643\\", \\"manage_or_unsubscribe\\": \\"\\\\u062a\\\\u063a\\\\u064a\\\\u064a\\\\u0631 \\\\u0627\\\\u0644\\\\u0625\\\\u0639\\\\u062f\\\\u0627\\\\u062f\\\\u0627\\\\u062a \\\\u0623\\\\u0648 \\\\u0625\\\\u0644\\\\u063a\\\\u0627\\\\u0621 \\\\u0627\\\\u0644\\\\u0627\\\\u0634\\\\u062a\\\\u0631\\\\u0627\\\\u0643\\", \\"download_files\\": \\"\\\\u062a\\\\u0646\\\\u0632\\\\u064a\\\\u0644 \\\\u0645\\\\u0644\\\\u0641\\\\u0627\\\\u062a\\\\u0643\\", \\"download_until\\": \\"\\\\u0627\\\\u0644\\\\u0631\\\\u0648\\\\u0627\\\\u0628\\\\u0637 \\\\u0635\\\\u0627\\\\u0644\\\\u062d\\\\u0629 \\\\u062d\\\\u062a\\\\u0649 {date}.\\"}}"}
\.


--
-- Data for Name: tenants; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.tenants (id, timezone, fields) FROM stdin;
\.


--
-- Data for Name: tokens; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.tokens (name, digest, role, tenants, created_at, expires_at, revoked_at) FROM stdin;
ana	\\xc4abc5a73266b5697247c5cce88935155103647e79b44b49aacd5501b339f2bc	support	\N	2027-01-08 17:15:23.665+00	\N	\N
\.


--
-- Data for Name: unconfirmed_counters; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.unconfirmed_counters (id) FROM stdin;
01a2f64c43ac718a8277f21cbe97c171
\.


--
-- Data for Name: workers; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.workers (id, name, started_at, lease_until, confirmed_origin) FROM stdin;
\.


--
-- Name: audit_log_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.audit_log_id_seq', 4, true);


--
-- Name: events_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.events_id_seq', 1, true);


--
-- Name: history_position_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.history_position_seq', 10, true);


--
-- Name: queue_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.queue_id_seq', 3, true);


--
-- Name: rate_limit_usage_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.rate_limit_usage_id_seq', 1, false);


--
-- Name: runs_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.runs_id_seq', 2, true);


--
-- Name: suppressions_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.suppressions_id_seq', 1, true);


--
-- Name: workers_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.workers_id_seq', 1, true);


--
-- Name: alembic_version alembic_version_pkc; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);


--
-- Name: audit_log audit_log_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.audit_log
    ADD CONSTRAINT audit_log_pk PRIMARY KEY (id);


--
-- Name: audit_targets audit_targets_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.audit_targets
    ADD CONSTRAINT audit_targets_pk PRIMARY KEY (entry_id, "position");


--
-- Name: claims claims_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.claims
    ADD CONSTRAINT claims_pk PRIMARY KEY (delivery_id);


--
-- Name: clock_gaps clock_gaps_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.clock_gaps
    ADD CONSTRAINT clock_gaps_pk PRIMARY KEY ("position");


--
-- Name: commit_counters commit_counters_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.commit_counters
    ADD CONSTRAINT commit_counters_pk PRIMARY KEY (id);


--
-- Name: component_errors component_errors_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.component_errors
    ADD CONSTRAINT component_errors_pk PRIMARY KEY (component);


--
-- Name: connection_slots connection_slots_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.connection_slots
    ADD CONSTRAINT connection_slots_pk PRIMARY KEY (relay, worker_id);


--
-- Name: consumers consumers_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.consumers
    ADD CONSTRAINT consumers_pk PRIMARY KEY (name);


--
-- Name: cursors cursors_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.cursors
    ADD CONSTRAINT cursors_pk PRIMARY KEY (report, tenant, frequency);


--
-- Name: deliveries deliveries_key_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.deliveries
    ADD CONSTRAINT deliveries_key_uq UNIQUE (key);


--
-- Name: deliveries deliveries_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.deliveries
    ADD CONSTRAINT deliveries_pk PRIMARY KEY (id);


--
-- Name: destination_counts destination_counts_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.destination_counts
    ADD CONSTRAINT destination_counts_pk PRIMARY KEY (run_id, route);


--
-- Name: directory_backlog directory_backlog_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.directory_backlog
    ADD CONSTRAINT directory_backlog_pk PRIMARY KEY (last_id, first_id);


--
-- Name: directory_entries directory_entries_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.directory_entries
    ADD CONSTRAINT directory_entries_pk PRIMARY KEY (id);


--
-- Name: directory_terms directory_terms_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.directory_terms
    ADD CONSTRAINT directory_terms_pk PRIMARY KEY (term, entry_id);


--
-- Name: distinct_schedules distinct_schedules_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.distinct_schedules
    ADD CONSTRAINT distinct_schedules_pk PRIMARY KEY (report, tenant);


--
-- Name: editions editions_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.editions
    ADD CONSTRAINT editions_pk PRIMARY KEY (run_id);


--
-- Name: event_runs event_runs_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.event_runs
    ADD CONSTRAINT event_runs_pk PRIMARY KEY (event_id, report);


--
-- Name: events events_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.events
    ADD CONSTRAINT events_pk PRIMARY KEY (id);


--
-- Name: events events_tenant_kind_name_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.events
    ADD CONSTRAINT events_tenant_kind_name_uq UNIQUE (tenant, kind, external_id);


--
-- Name: evidence evidence_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.evidence
    ADD CONSTRAINT evidence_pk PRIMARY KEY (id);


--
-- Name: finding_states finding_states_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.finding_states
    ADD CONSTRAINT finding_states_pk PRIMARY KEY (id);


--
-- Name: former_addresses former_addresses_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.former_addresses
    ADD CONSTRAINT former_addresses_pk PRIMARY KEY (delivery_id, address);


--
-- Name: frequency_spans frequency_spans_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.frequency_spans
    ADD CONSTRAINT frequency_spans_pk PRIMARY KEY (report, tenant, subscriber, since);


--
-- Name: history history_delivery_id_version_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.history
    ADD CONSTRAINT history_delivery_id_version_uq UNIQUE (delivery_id, version);


--
-- Name: history history_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.history
    ADD CONSTRAINT history_pk PRIMARY KEY ("position");


--
-- Name: idempotency_keys idempotency_keys_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pk PRIMARY KEY (id);


--
-- Name: identity identity_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.identity
    ADD CONSTRAINT identity_pk PRIMARY KEY (id);


--
-- Name: imap_checkpoints imap_checkpoints_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.imap_checkpoints
    ADD CONSTRAINT imap_checkpoints_pk PRIMARY KEY (mailbox);


--
-- Name: known_ids known_ids_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.known_ids
    ADD CONSTRAINT known_ids_pk PRIMARY KEY (kind, id);


--
-- Name: last_scheduler last_scheduler_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.last_scheduler
    ADD CONSTRAINT last_scheduler_pk PRIMARY KEY (host);


--
-- Name: listeners listeners_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.listeners
    ADD CONSTRAINT listeners_pk PRIMARY KEY (report);


--
-- Name: outages outages_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.outages
    ADD CONSTRAINT outages_pk PRIMARY KEY (relay, tenant);


--
-- Name: pauses pauses_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.pauses
    ADD CONSTRAINT pauses_pk PRIMARY KEY (report, tenant, period);


--
-- Name: postfix_queue_entries postfix_queue_entries_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.postfix_queue_entries
    ADD CONSTRAINT postfix_queue_entries_pk PRIMARY KEY (id);


--
-- Name: project_errors project_errors_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.project_errors
    ADD CONSTRAINT project_errors_pk PRIMARY KEY (report, tenant);


--
-- Name: project_sources project_sources_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.project_sources
    ADD CONSTRAINT project_sources_pk PRIMARY KEY (fingerprint);


--
-- Name: queue queue_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.queue
    ADD CONSTRAINT queue_pk PRIMARY KEY (id);


--
-- Name: rate_limit_usage rate_limit_usage_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.rate_limit_usage
    ADD CONSTRAINT rate_limit_usage_pk PRIMARY KEY (id);


--
-- Name: refresh_tokens refresh_tokens_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.refresh_tokens
    ADD CONSTRAINT refresh_tokens_pk PRIMARY KEY (id);


--
-- Name: renames renames_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.renames
    ADD CONSTRAINT renames_pk PRIMARY KEY (kind, old_id);


--
-- Name: row_chunks row_chunks_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.row_chunks
    ADD CONSTRAINT row_chunks_pk PRIMARY KEY (run_id, owner, chunk_index);


--
-- Name: runs runs_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.runs
    ADD CONSTRAINT runs_pk PRIMARY KEY (id);


--
-- Name: runs runs_report_tenant_period_edition_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.runs
    ADD CONSTRAINT runs_report_tenant_period_edition_uq UNIQUE (report, tenant, period, edition);


--
-- Name: send_times send_times_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.send_times
    ADD CONSTRAINT send_times_pk PRIMARY KEY (first_id);


--
-- Name: sessions sessions_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.sessions
    ADD CONSTRAINT sessions_pk PRIMARY KEY (digest);


--
-- Name: subscriber_choices subscriber_choices_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.subscriber_choices
    ADD CONSTRAINT subscriber_choices_pk PRIMARY KEY (tenant, report, subscriber, setting);


--
-- Name: suppressions suppressions_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.suppressions
    ADD CONSTRAINT suppressions_pk PRIMARY KEY (id);


--
-- Name: suppressions suppressions_whom_tenant_ground_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.suppressions
    ADD CONSTRAINT suppressions_whom_tenant_ground_uq UNIQUE (subject_hash, tenant, category);


--
-- Name: templates templates_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.templates
    ADD CONSTRAINT templates_pk PRIMARY KEY (version);


--
-- Name: tenants tenants_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.tenants
    ADD CONSTRAINT tenants_pk PRIMARY KEY (id);


--
-- Name: tokens tokens_digest_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.tokens
    ADD CONSTRAINT tokens_digest_uq UNIQUE (digest);


--
-- Name: tokens tokens_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.tokens
    ADD CONSTRAINT tokens_pk PRIMARY KEY (name);


--
-- Name: unconfirmed_counters unconfirmed_counters_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.unconfirmed_counters
    ADD CONSTRAINT unconfirmed_counters_pk PRIMARY KEY (id);


--
-- Name: workers workers_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.workers
    ADD CONSTRAINT workers_pk PRIMARY KEY (id);


--
-- Name: audit_targets_key_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX audit_targets_key_ix ON reportfan.audit_targets USING btree (key);


--
-- Name: audit_targets_tenant_entry_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX audit_targets_tenant_entry_id_ix ON reportfan.audit_targets USING btree (tenant, entry_id);


--
-- Name: claims_worker_id_batch_number_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX claims_worker_id_batch_number_ix ON reportfan.claims USING btree (worker_id, batch_number);


--
-- Name: cursors_next_due_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX cursors_next_due_ix ON reportfan.cursors USING btree (next_due);


--
-- Name: deliveries_address_hash_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX deliveries_address_hash_ix ON reportfan.deliveries USING btree (address_hash);


--
-- Name: deliveries_subscriber_hash_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX deliveries_subscriber_hash_ix ON reportfan.deliveries USING btree (subscriber_hash);


--
-- Name: directory_entries_delivery_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX directory_entries_delivery_id_ix ON reportfan.directory_entries USING btree (delivery_id);


--
-- Name: directory_terms_tenant_term_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX directory_terms_tenant_term_ix ON reportfan.directory_terms USING btree (tenant, term);


--
-- Name: event_runs_run_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX event_runs_run_id_ix ON reportfan.event_runs USING btree (run_id);


--
-- Name: events_unrouted_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX events_unrouted_ix ON reportfan.events USING btree (id) WHERE (listener_count IS NULL);


--
-- Name: events_with_payload_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX events_with_payload_ix ON reportfan.events USING btree (created_at) WHERE (payload IS NOT NULL);


--
-- Name: events_without_listeners_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX events_without_listeners_ix ON reportfan.events USING btree (created_at) WHERE (listener_count = 0);


--
-- Name: evidence_delivery_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX evidence_delivery_id_ix ON reportfan.evidence USING btree (delivery_id);


--
-- Name: evidence_unmatched_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX evidence_unmatched_ix ON reportfan.evidence USING btree (received_at) WHERE (delivery_id IS NULL);


--
-- Name: evidence_waiting_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX evidence_waiting_ix ON reportfan.evidence USING btree (delivery_id) WHERE ((attempt IS NULL) AND (delivery_id IS NOT NULL));


--
-- Name: former_addresses_address_hash_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX former_addresses_address_hash_ix ON reportfan.former_addresses USING btree (address_hash);


--
-- Name: frequency_spans_recorded_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX frequency_spans_recorded_at_ix ON reportfan.frequency_spans USING btree (recorded_at);


--
-- Name: history_of_run_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX history_of_run_ix ON reportfan.history USING btree (run_id) WHERE (delivery_id IS NULL);


--
-- Name: history_provider_message_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX history_provider_message_id_ix ON reportfan.history USING btree (provider_message_id_hash) WHERE (provider_message_id_hash IS NOT NULL);


--
-- Name: history_transaction_id_position_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX history_transaction_id_position_ix ON reportfan.history USING btree (transaction_id, "position");


--
-- Name: idempotency_keys_created_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX idempotency_keys_created_at_ix ON reportfan.idempotency_keys USING btree (created_at);


--
-- Name: queue_deferred_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_deferred_ix ON reportfan.queue USING btree (not_before) WHERE (not_before IS NOT NULL);


--
-- Name: queue_ready_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_ready_ix ON reportfan.queue USING btree (relay, priority, virtual_time, id) WHERE (not_before IS NULL);


--
-- Name: queue_run_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_run_id_ix ON reportfan.queue USING btree (run_id);


--
-- Name: queue_tenant_priority_virtual_time_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_tenant_priority_virtual_time_ix ON reportfan.queue USING btree (tenant, priority, virtual_time);


--
-- Name: rate_limit_usage_relay_occurred_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX rate_limit_usage_relay_occurred_at_ix ON reportfan.rate_limit_usage USING btree (relay, occurred_at);


--
-- Name: runs_current_reread_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_current_reread_ix ON reportfan.runs USING btree (due) WHERE (is_reread AND (NOT superseded));


--
-- Name: runs_due_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_due_ix ON reportfan.runs USING btree (due);


--
-- Name: runs_frozen_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_frozen_at_ix ON reportfan.runs USING btree (frozen_at);


--
-- Name: runs_incomplete_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_incomplete_ix ON reportfan.runs USING btree (due) WHERE (((late_subscriber_count > 0) OR (mismatched_subscriber_count > 0)) AND (NOT superseded) AND (retention_stage_started = 0));


--
-- Name: runs_late_check_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_late_check_ix ON reportfan.runs USING btree (late_check_at) WHERE (late_check_at IS NOT NULL);


--
-- Name: runs_open_ordering_key_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_open_ordering_key_ix ON reportfan.runs USING btree (tenant, ordering_key) WHERE ((ordering_key IS NOT NULL) AND ((queued > 0) OR (next_read_at IS NOT NULL)));


--
-- Name: runs_period_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_period_ix ON reportfan.runs USING btree (period);


--
-- Name: runs_report_due_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_report_due_ix ON reportfan.runs USING btree (report, due);


--
-- Name: runs_report_tenant_end_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_report_tenant_end_ix ON reportfan.runs USING btree (report, tenant, "end");


--
-- Name: runs_restricted_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_restricted_ix ON reportfan.runs USING btree (restriction, frozen_at) WHERE (restriction > 0);


--
-- Name: runs_retention_stage_completed_frozen_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_retention_stage_completed_frozen_at_ix ON reportfan.runs USING btree (retention_stage_completed, frozen_at);


--
-- Name: runs_start_date_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_start_date_ix ON reportfan.runs USING btree (start_date);


--
-- Name: runs_tenant_due_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_tenant_due_ix ON reportfan.runs USING btree (tenant, due);


--
-- Name: runs_unread_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_unread_ix ON reportfan.runs USING btree (priority, next_read_at) WHERE (next_read_at IS NOT NULL);


--
-- Name: runs_unsettled_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_unsettled_ix ON reportfan.runs USING btree (due) WHERE ((state <> ALL (ARRAY['done'::text, 'cancelled'::text])) OR (queued > 0) OR (unknown > 0) OR (failed > 0) OR (only_subscriber IS NOT NULL));


--
-- Name: runs_without_audience_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_without_audience_ix ON reportfan.runs USING btree (due) WHERE ((state = 'done'::text) AND (audience = rejected) AND (edition = 1) AND (start IS NOT NULL));


--
-- Name: subscriber_requests_requested_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX subscriber_requests_requested_at_ix ON reportfan.subscriber_requests USING btree (requested_at);


--
-- Name: subscriber_requests_subject_hash_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX subscriber_requests_subject_hash_ix ON reportfan.subscriber_requests USING btree (subject_hash);


--
-- Name: suppressions_subscriber_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX suppressions_subscriber_ix ON reportfan.suppressions USING btree (subscriber) WHERE (subscriber IS NOT NULL);


--
-- Name: suppressions_subscribers_address_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX suppressions_subscribers_address_ix ON reportfan.suppressions USING btree (address) WHERE (subscriber IS NOT NULL);


--
-- Name: suppressions_tenant_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX suppressions_tenant_id_ix ON reportfan.suppressions USING btree (tenant, id);


--
-- Name: FUNCTION cancel_event(kind text, tenant text, id text); Type: ACL; Schema: reportfan; Owner: -
--

REVOKE ALL ON FUNCTION reportfan.cancel_event(kind text, tenant text, id text) FROM PUBLIC;


--
-- Name: FUNCTION emit(kind text, tenant text, id text, data jsonb, partition text, send_at timestamp with time zone); Type: ACL; Schema: reportfan; Owner: -
--

REVOKE ALL ON FUNCTION reportfan.emit(kind text, tenant text, id text, data jsonb, partition text, send_at timestamp with time zone) FROM PUBLIC;


--
-- PostgreSQL database dump complete
--

\unrestrict YehQyvoh7G1JtZ0vjwsxjsOsLhRby3MSHu33aAqnOWVmzFGATNuF8WknMsIyh3D

