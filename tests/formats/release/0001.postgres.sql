--
-- PostgreSQL database dump
--

\restrict eUuAHF8aIAj7XirNIPH7lQuk38JCsu8ARLXJx01tt319qIOCNv3lYc4cn5zWWNB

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
    END $_$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: actions; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.actions (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    actor text NOT NULL,
    command text NOT NULL,
    tenant text COLLATE pg_catalog."C",
    summary text NOT NULL,
    reason text
);


--
-- Name: actions_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.actions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: actions_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.actions_id_seq OWNED BY reportfan.actions.id;


--
-- Name: alembic_version; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.alembic_version (
    version_num character varying(32) NOT NULL
);


--
-- Name: bookmarks; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.bookmarks (
    mailbox text NOT NULL COLLATE pg_catalog."C",
    validity bigint NOT NULL,
    uid bigint NOT NULL
);


--
-- Name: claims; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.claims (
    delivery_id bigint NOT NULL,
    worker bigint NOT NULL,
    batch bigint NOT NULL,
    relay text NOT NULL COLLATE pg_catalog."C",
    intent text,
    outcome text
)
WITH (fillfactor='25', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: consumers; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.consumers (
    name text NOT NULL COLLATE pg_catalog."C",
    writer bigint NOT NULL,
    "position" bigint NOT NULL,
    acknowledged_at timestamp with time zone NOT NULL,
    excused_writer bigint NOT NULL,
    excused_position bigint NOT NULL
);


--
-- Name: contents; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.contents (
    run_id bigint NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    content bytea NOT NULL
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
    seen_at timestamp with time zone NOT NULL,
    founder boolean NOT NULL
);


--
-- Name: deliveries; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.deliveries (
    id bigint NOT NULL,
    next_try timestamp with time zone,
    repeat_of timestamp with time zone,
    version integer DEFAULT 0 NOT NULL,
    copy integer DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    tries integer DEFAULT 0 NOT NULL,
    strikes integer,
    rows integer NOT NULL,
    subscriber_hash integer NOT NULL,
    address_hash integer NOT NULL,
    spared boolean DEFAULT false NOT NULL,
    key bytea NOT NULL,
    subscriber text NOT NULL,
    address text NOT NULL,
    owners text NOT NULL,
    fields bytea,
    template text NOT NULL,
    state text NOT NULL,
    cause text,
    reason text,
    CONSTRAINT deliveries_only_queued_wait_ck CHECK (((next_try IS NULL) OR (state = 'queued'::text)))
)
WITH (fillfactor='48');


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
    at timestamp with time zone NOT NULL,
    send_at timestamp with time zone,
    cancelled_at timestamp with time zone,
    listeners integer,
    tenant text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    partition text COLLATE pg_catalog."C",
    payload text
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
    at timestamp with time zone,
    delivery_id bigint,
    attempt integer,
    hard boolean NOT NULL,
    event text NOT NULL,
    source text NOT NULL,
    key bytea,
    seal bytea,
    relay text,
    address text,
    original text,
    detail text NOT NULL,
    CONSTRAINT evidence_attempt_of_delivery_ck CHECK (((attempt IS NULL) OR (delivery_id IS NOT NULL)))
);


--
-- Name: faults; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.faults (
    part text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL,
    since timestamp with time zone NOT NULL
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
-- Name: history; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.history (
    "position" bigint NOT NULL,
    writer bigint DEFAULT ((pg_current_xact_id())::text)::bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    run_id bigint NOT NULL,
    delivery_id bigint,
    action_id bigint,
    worker bigint,
    dated timestamp with time zone,
    version integer NOT NULL,
    attempt integer,
    state text NOT NULL,
    reason text,
    address text,
    template text,
    relay text,
    body_hash text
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
-- Name: identity; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.identity (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone NOT NULL,
    secret bytea NOT NULL,
    origin text NOT NULL,
    moved_to text,
    pruned_writer bigint DEFAULT 0 NOT NULL,
    pruned_position bigint DEFAULT 0 NOT NULL
);


--
-- Name: incidents; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.incidents (
    id text NOT NULL COLLATE pg_catalog."C",
    acknowledged text,
    alerted text NOT NULL,
    alerting_until timestamp with time zone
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
    since timestamp with time zone NOT NULL,
    probe_at timestamp with time zone NOT NULL,
    probes integer NOT NULL,
    probed text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: pauses; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.pauses (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    since timestamp with time zone NOT NULL,
    actor text NOT NULL,
    reason text
);


--
-- Name: problems; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.problems (
    report text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL,
    since timestamp with time zone NOT NULL
);


--
-- Name: queue; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.queue (
    id bigint NOT NULL,
    run_id bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    turn bigint NOT NULL,
    since timestamp with time zone NOT NULL,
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
    "only" text,
    lane text COLLATE pg_catalog."C",
    relay text COLLATE pg_catalog."C",
    version integer DEFAULT 0 NOT NULL,
    read_at timestamp with time zone,
    fence integer DEFAULT 0 NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    released boolean DEFAULT false NOT NULL,
    superseded boolean DEFAULT false NOT NULL,
    frozen_at timestamp with time zone,
    done_at timestamp with time zone,
    pruned integer DEFAULT 0 NOT NULL,
    cleared integer DEFAULT 0 NOT NULL,
    read_seconds double precision,
    rows bigint DEFAULT 0 NOT NULL,
    retries bigint DEFAULT 0 NOT NULL,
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
    CONSTRAINT runs_counts_add_up_ck CHECK ((((((((((queued + sent) + delivered) + bounced) + unknown) + rejected) + failed) + cancelled) + skipped) = audience)),
    CONSTRAINT runs_frozen_before_sending_ck CHECK (((frozen_at IS NOT NULL) OR (state <> ALL (ARRAY['sending'::text, 'done'::text])))),
    CONSTRAINT runs_frozen_once_ck CHECK (((frozen_at IS NULL) OR (read_at IS NULL)))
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
    h.at,
    h.state,
    h.reason AS reply,
    h.address,
    h.relay,
    h.template,
    h.dated,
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
-- Name: seats; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.seats (
    relay text NOT NULL COLLATE pg_catalog."C",
    worker bigint NOT NULL,
    connections integer NOT NULL
);


--
-- Name: spent; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.spent (
    id bigint NOT NULL,
    relay text NOT NULL COLLATE pg_catalog."C",
    at timestamp with time zone NOT NULL,
    mails integer NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate='false');


--
-- Name: spent_id_seq; Type: SEQUENCE; Schema: reportfan; Owner: -
--

CREATE SEQUENCE reportfan.spent_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: spent_id_seq; Type: SEQUENCE OWNED BY; Schema: reportfan; Owner: -
--

ALTER SEQUENCE reportfan.spent_id_seq OWNED BY reportfan.spent.id;


--
-- Name: submissions; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.submissions (
    id text NOT NULL COLLATE pg_catalog."C",
    at timestamp with time zone NOT NULL,
    answer bytea
);


--
-- Name: suppressions; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.suppressions (
    id bigint NOT NULL,
    since timestamp with time zone NOT NULL,
    lifted_at timestamp with time zone,
    whom text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    ground text NOT NULL,
    report text COLLATE pg_catalog."C",
    subscriber text COLLATE pg_catalog."C",
    address text COLLATE pg_catalog."C",
    source text NOT NULL,
    reason text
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
-- Name: workers; Type: TABLE; Schema: reportfan; Owner: -
--

CREATE TABLE reportfan.workers (
    id bigint NOT NULL,
    name text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    lease_until timestamp with time zone NOT NULL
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
-- Name: actions id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.actions ALTER COLUMN id SET DEFAULT nextval('reportfan.actions_id_seq'::regclass);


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
-- Name: runs id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.runs ALTER COLUMN id SET DEFAULT nextval('reportfan.runs_id_seq'::regclass);


--
-- Name: spent id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.spent ALTER COLUMN id SET DEFAULT nextval('reportfan.spent_id_seq'::regclass);


--
-- Name: suppressions id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.suppressions ALTER COLUMN id SET DEFAULT nextval('reportfan.suppressions_id_seq'::regclass);


--
-- Name: workers id; Type: DEFAULT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.workers ALTER COLUMN id SET DEFAULT nextval('reportfan.workers_id_seq'::regclass);


--
-- Data for Name: actions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.actions (id, at, actor, command, tenant, summary, reason) FROM stdin;
1	2027-01-08 10:13:31.944+00	operator@host	replay	acme	shipments 2025-11-03, tenant acme: 6 to send	\N
2	2027-01-08 10:13:41.744+00	operator@host	replay	acme	shipments 2025-11-04, tenant acme: 6 to send	\N
3	2027-01-08 10:13:44.862+00	operator@host	revise	acme	shipments 2025-11-04, tenant acme: edition 2, 2 to send	\N
4	2027-01-08 10:13:49.407+00	operator@host	replay	acme	shipments 2025-11-05, tenant acme: 6 to send	\N
5	2027-01-08 10:13:54.905+00	operator@host	replay	acme	shipments 2025-11-06, tenant acme: 6 to send	\N
6	2027-01-08 10:13:57.824+00	operator@host	pause	\N	report shipments, period 2025-11-06	\N
7	2027-01-08 10:13:59.598+00	operator@host	replay	acme	statements 2025-11-03, tenant acme: 1 to send	\N
8	2027-01-08 10:14:01.312+00	operator@host	suppress	\N	added 1 address	\N
9	2027-01-08 10:14:04.417+00	operator@host	token create	\N	helpdesk: support for all tenants	\N
\.


--
-- Data for Name: alembic_version; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.alembic_version (version_num) FROM stdin;
0001
\.


--
-- Data for Name: bookmarks; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.bookmarks (mailbox, validity, uid) FROM stdin;
\.


--
-- Data for Name: claims; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.claims (delivery_id, worker, batch, relay, intent, outcome) FROM stdin;
\.


--
-- Data for Name: consumers; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.consumers (name, writer, "position", acknowledged_at, excused_writer, excused_position) FROM stdin;
billing	747	10	2027-01-08 10:13:40.529+00	0	0
\.


--
-- Data for Name: contents; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.contents (run_id, owner, part, content) FROM stdin;
1	1	0	\\x919306a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
1	2	0	\\x919307a9736869706d656e74739194a461636d6502b161636d652d322d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
1	3	0	\\x919308a9736869706d656e74739194a461636d6503b161636d652d332d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
1	4	0	\\x919309a9736869706d656e74739194a461636d6504b161636d652d342d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
1	5	0	\\x91930aa9736869706d656e74739194a461636d6505b161636d652d352d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
1	6	0	\\x91930ba9736869706d656e74739194a461636d6506b161636d652d362d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
2	1	0	\\x919306a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
2	2	0	\\x919307a9736869706d656e74739194a461636d6502b161636d652d322d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
2	3	0	\\x919308a9736869706d656e74739194a461636d6503b161636d652d332d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
2	4	0	\\x919309a9736869706d656e74739194a461636d6504b161636d652d342d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
2	5	0	\\x91930aa9736869706d656e74739194a461636d6505b161636d652d352d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
2	6	0	\\x91930ba9736869706d656e74739194a461636d6506b161636d652d362d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
3	1	0	\\x91930aa9736869706d656e74739194a461636d6501a9636f72726563746564b3323032352d31312d30342031323a30303a3030
3	2	0	\\x91930ba9736869706d656e74739194a461636d6502a9636f72726563746564b3323032352d31312d30342031323a30303a3030
3	3	0	\\x919306a9736869706d656e74739194a461636d6503b161636d652d332d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
3	4	0	\\x919307a9736869706d656e74739194a461636d6504b161636d652d342d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
3	5	0	\\x919308a9736869706d656e74739194a461636d6505b161636d652d352d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
3	6	0	\\x919309a9736869706d656e74739194a461636d6506b161636d652d362d323032352d31312d3034b3323032352d31312d30342031323a30303a3030
4	1	0	\\x919306a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3035b3323032352d31312d30352031323a30303a3030
4	2	0	\\x919307a9736869706d656e74739194a461636d6502b161636d652d322d323032352d31312d3035b3323032352d31312d30352031323a30303a3030
4	3	0	\\x919308a9736869706d656e74739194a461636d6503b161636d652d332d323032352d31312d3035b3323032352d31312d30352031323a30303a3030
4	4	0	\\x919309a9736869706d656e74739194a461636d6504b161636d652d342d323032352d31312d3035b3323032352d31312d30352031323a30303a3030
4	5	0	\\x91930aa9736869706d656e74739194a461636d6505b161636d652d352d323032352d31312d3035b3323032352d31312d30352031323a30303a3030
4	6	0	\\x91930ba9736869706d656e74739194a461636d6506b161636d652d362d323032352d31312d3035b3323032352d31312d30352031323a30303a3030
5	1	0	\\x919306a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3036b3323032352d31312d30362031323a30303a3030
5	2	0	\\x919307a9736869706d656e74739194a461636d6502b161636d652d322d323032352d31312d3036b3323032352d31312d30362031323a30303a3030
5	3	0	\\x919308a9736869706d656e74739194a461636d6503b161636d652d332d323032352d31312d3036b3323032352d31312d30362031323a30303a3030
5	4	0	\\x919309a9736869706d656e74739194a461636d6504b161636d652d342d323032352d31312d3036b3323032352d31312d30362031323a30303a3030
5	5	0	\\x91930aa9736869706d656e74739194a461636d6505b161636d652d352d323032352d31312d3036b3323032352d31312d30362031323a30303a3030
5	6	0	\\x91930ba9736869706d656e74739194a461636d6506b161636d652d362d323032352d31312d3036b3323032352d31312d30362031323a30303a3030
6	1	0	\\x919301a9736869706d656e74739194a461636d6501b161636d652d312d323032352d31312d3033b3323032352d31312d30332031323a30303a3030
\.


--
-- Data for Name: cursors; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.cursors (report, tenant, calendars, watermark, next_due, seen_at, founder) FROM stdin;
shipments	acme	[{"calendar":{"timezone":"UTC","period_timezone":"UTC","every":"day","at":"07:00:00","settle":"PT60S"}}]	2027-01-08 00:00:00+00	2027-01-09 07:00:00+00	2027-01-08 10:13:31.944+00	t
statements	acme	[{"calendar":{"timezone":"UTC","period_timezone":"UTC","every":"day","at":"07:00:00","settle":"PT60S"}}]	2027-01-08 00:00:00+00	2027-01-09 07:00:00+00	2027-01-08 10:13:34.679+00	t
\.


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.deliveries (id, next_try, repeat_of, version, copy, attempts, tries, strikes, rows, subscriber_hash, address_hash, spared, key, subscriber, address, owners, fields, template, state, cause, reason) FROM stdin;
100000000	\N	\N	1	0	1	1	\N	1	64810935	-5130479	f	\\x95b52bbdbef674c605549202560692bfe52bb21b168b5bbd62afb3f414957729	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	a346df83a0c3	sent	\N	\N
100000001	\N	\N	1	0	1	1	\N	1	-1697268211	1716769040	f	\\x910dc655cd25f808024c8e984341e5732203952afa60eaff1f8758ecf9cb8bd2	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	a346df83a0c3	sent	\N	\N
100000002	\N	\N	1	0	1	1	\N	1	-304968037	-1478684976	f	\\xb4f7fc14e1c073ddd7d5986f9b2fe04f90bad7d32034437ab7f51a7a78dca14c	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	a346df83a0c3	unknown	\N	The whole mail was written, but no answer came. The relay closed the connection.
100000003	\N	\N	1	0	1	1	\N	1	1941314360	-1897522349	f	\\x664fcb61d27a2891956fde168543bca957104c90625864ad02ea70e3ed3f7d7a	4	s4@acme.test	["4"]	\\x95a461636d650404ac73344061636d652e74657374a853656c6c65722034	a346df83a0c3	failed	tries	450 4.2.2 Mailbox full
100000004	\N	\N	1	0	1	1	\N	1	78719918	1332266131	f	\\xcf46edfded525523f676a9de69171ae68d9b95506f1c278f6864bf5d3842cf05	5	s5@acme.test	["5"]	\\x95a461636d650505ac73354061636d652e74657374a853656c6c65722035	a346df83a0c3	sent	\N	\N
100000005	\N	\N	1	0	1	1	\N	1	-1648854508	-695557486	f	\\x7b0074dd50d751d499124857c7446170eb4f6579f66b65fc28cd2a0774af0c98	6	s6@acme.test	["6"]	\\x95a461636d650606ac73364061636d652e74657374a853656c6c65722036	a346df83a0c3	sent	\N	\N
200000000	\N	\N	1	0	1	1	\N	1	64810935	-5130479	f	\\x29ccddac0135d252ad5e24bfedc7702ee0fd7c453b55a14fa0289ad3f326f623	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	a346df83a0c3	sent	\N	\N
200000001	\N	\N	1	0	1	1	\N	1	-1697268211	1716769040	f	\\x905ab5e1a7157b131301d3ff73d083c4fc91b70d4434aa143b32cbf97ce88d21	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	a346df83a0c3	sent	\N	\N
200000002	\N	\N	1	0	1	1	\N	1	-304968037	-1478684976	f	\\x9bd0bc2d5936dfeb1165dc1f895b4be6880069fa9fc72c4fdfcadfab1dcfc379	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	a346df83a0c3	sent	\N	\N
200000003	\N	\N	1	0	1	1	\N	1	1941314360	-1897522349	f	\\x2ff9c62a7195b0abc1f80107f6423e4e2b1a1ba3ffce25dcf58d53405becd2e1	4	s4@acme.test	["4"]	\\x95a461636d650404ac73344061636d652e74657374a853656c6c65722034	a346df83a0c3	sent	\N	\N
200000004	\N	\N	1	0	1	1	\N	1	78719918	1332266131	f	\\xccc3d11bbb8d4a1bca9a63e34a6c0934946f02a45b73a8235704e1c2a8c1b4d5	5	s5@acme.test	["5"]	\\x95a461636d650505ac73354061636d652e74657374a853656c6c65722035	a346df83a0c3	sent	\N	\N
200000005	\N	\N	1	0	1	1	\N	1	-1648854508	-695557486	f	\\xf1d31e9337a2514db7be9a85156017bf9460e77ac2551c50591c41bbd4b76236	6	s6@acme.test	["6"]	\\x95a461636d650606ac73364061636d652e74657374a853656c6c65722036	a346df83a0c3	sent	\N	\N
399999999	\N	\N	0	0	0	0	\N	1	-304968037	-1478684976	f	\\xd15363dd0c302f4201ae28722c877c2f054d4da73f3b7b210ba80604ba6c1152	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	a346df83a0c3	skipped	unchanged	The subscriber already has this content.
399999998	\N	\N	0	0	0	0	\N	1	1941314360	-1897522349	f	\\x2fb09b27f7951701157e1655a21fd23151bea2e83442fe962a4f8a599b78f028	4	s4@acme.test	["4"]	\\x95a461636d650404ac73344061636d652e74657374a853656c6c65722034	a346df83a0c3	skipped	unchanged	The subscriber already has this content.
399999997	\N	\N	0	0	0	0	\N	1	78719918	1332266131	f	\\xbbe42fbba0537005bb7fa2369ebb7224309b79ea430840cab635b27cf7d67e1d	5	s5@acme.test	["5"]	\\x95a461636d650505ac73354061636d652e74657374a853656c6c65722035	a346df83a0c3	skipped	unchanged	The subscriber already has this content.
399999996	\N	\N	0	0	0	0	\N	1	-1648854508	-695557486	f	\\xb8946e0e145d86b3a304bed1ff7982a72987f6166f9c62094877a77440caa817	6	s6@acme.test	["6"]	\\x95a461636d650606ac73364061636d652e74657374a853656c6c65722036	a346df83a0c3	skipped	unchanged	The subscriber already has this content.
300000000	\N	\N	1	0	1	1	\N	1	64810935	-5130479	f	\\x3faab4f8f53e1e3cf3d10b77ce2a61a53f3b7245611ccafbd1ee4ec31695e20c	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	a346df83a0c3	sent	\N	\N
300000001	2027-01-08 11:22:13.668583+00	\N	1	0	1	1	\N	1	-1697268211	1716769040	f	\\x2c710a4e14016006d8a266c86a548ddd449ea51185efa79d21f2d107842b3e20	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	a346df83a0c3	queued	\N	450 4.2.2 Mailbox full
400000000	\N	\N	1	0	1	1	\N	1	64810935	-5130479	f	\\xf720d2ce126d9659a67b4ad8f142d3f0ae8ddb203cfa99e87d48eceb244fab58	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	a346df83a0c3	sent	\N	\N
400000001	\N	\N	1	0	1	1	\N	1	-1697268211	1716769040	f	\\x638ea67e65b4d9a220bd6efa60c66496ae391c09d22550513a8fbe727ac7ac5b	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	a346df83a0c3	sent	\N	\N
400000002	\N	\N	1	0	1	1	\N	1	-304968037	-1478684976	f	\\x975dcbf1c531462b549ead453e9dd4c2eafb37c42d5ee2018f48781def45a69c	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	a346df83a0c3	sent	\N	\N
400000003	\N	\N	1	0	1	1	\N	1	1941314360	-1897522349	f	\\x23a3064c9b39a00ad1a325491937b59657f544d2cf5cb51c802440d970261d4c	4	s4@acme.test	["4"]	\\x95a461636d650404ac73344061636d652e74657374a853656c6c65722034	a346df83a0c3	sent	\N	\N
400000004	2027-01-08 11:22:01.923705+00	\N	1	0	1	1	\N	1	78719918	1332266131	f	\\xf8fb17d035bc83056757d679bf7c5dfd220f4c831fa14c762789be1a94b7a014	5	s5@acme.test	["5"]	\\x95a461636d650505ac73354061636d652e74657374a853656c6c65722035	a346df83a0c3	queued	\N	450 4.2.2 Mailbox full
400000005	\N	\N	1	0	1	1	\N	1	-1648854508	-695557486	f	\\x38e5e94f42ec05c2c4a037b1bb8248e3d5243ec58851c1f60eceed1595fcc36a	6	s6@acme.test	["6"]	\\x95a461636d650606ac73364061636d652e74657374a853656c6c65722036	a346df83a0c3	sent	\N	\N
500000000	\N	\N	0	0	0	0	\N	1	64810935	-5130479	f	\\x689d135f85be7163b823c0e9607324464db5242d735893d22e6a1ce6b9228b1a	1	s1@acme.test	["1"]	\\x95a461636d650101ac73314061636d652e74657374a853656c6c65722031	a346df83a0c3	queued	\N	\N
500000001	\N	\N	0	0	0	0	\N	1	-1697268211	1716769040	f	\\x4af0b1370e86b34d774819b75d72b8b6ef4420458fc26715ac5bb5d7c446379d	2	s2@acme.test	["2"]	\\x95a461636d650202ac73324061636d652e74657374a853656c6c65722032	a346df83a0c3	queued	\N	\N
500000002	\N	\N	0	0	0	0	\N	1	-304968037	-1478684976	f	\\xd754b7c212b7c76bd5e8b45448c2d5796ea2b0c5aa42451aa463ed5c6ec39e07	3	s3@acme.test	["3"]	\\x95a461636d650303ac73334061636d652e74657374a853656c6c65722033	a346df83a0c3	queued	\N	\N
500000003	\N	\N	0	0	0	0	\N	1	1941314360	-1897522349	f	\\x759a763c20b0ef3079a90383ffa51f1d8688d6415f1e62c92e89f7a2891f8044	4	s4@acme.test	["4"]	\\x95a461636d650404ac73344061636d652e74657374a853656c6c65722034	a346df83a0c3	queued	\N	\N
500000004	\N	\N	0	0	0	0	\N	1	78719918	1332266131	f	\\xe14b639af85aaf0f2be1288721d2814fd011ac055c24adddb24cf822c1ec0490	5	s5@acme.test	["5"]	\\x95a461636d650505ac73354061636d652e74657374a853656c6c65722035	a346df83a0c3	queued	\N	\N
500000005	\N	\N	0	0	0	0	\N	1	-1648854508	-695557486	f	\\xde23bff8d026fd9cb65ff04c565bea5a50df6e808fdd3ae1d7412b0c0361f65e	6	s6@acme.test	["6"]	\\x95a461636d650606ac73364061636d652e74657374a853656c6c65722036	a346df83a0c3	queued	\N	\N
600000000	\N	\N	0	0	0	0	\N	1	64810935	-5130479	f	\\x145a5161ca58c8458fa5c2001d6fcb79628bd99c0a3628b71163ea67b7980f09	1	s1@acme.test	["1"]	\\x96a461636d650101ac73314061636d652e74657374a853656c6c65722031a564655f4445	ebaa250f1304	queued	\N	\N
\.


--
-- Data for Name: editions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.editions (run_id, content) FROM stdin;
1	\\x8da67265706f7274a9736869706d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3033a57374617274d6ff6907f080a3656e64d6ff69094200aa73746172745f64617465aa323032352d31312d3033a8656e645f64617465aa323032352d31312d3034a3647565d6ff6909a470a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2
2	\\x8da67265706f7274a9736869706d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3034a57374617274d6ff69094200a3656e64d6ff690a9380aa73746172745f64617465aa323032352d31312d3034a8656e645f64617465aa323032352d31312d3035a3647565d6ff690af5f0a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2
3	\\x8da67265706f7274a9736869706d656e7473a66e756d62657202a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3034a57374617274d6ff69094200a3656e64d6ff690a9380aa73746172745f64617465aa323032352d31312d3034a8656e645f64617465aa323032352d31312d3035a3647565d6ff690af5f0a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2
4	\\x8da67265706f7274a9736869706d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3035a57374617274d6ff690a9380a3656e64d6ff690be500aa73746172745f64617465aa323032352d31312d3035a8656e645f64617465aa323032352d31312d3036a3647565d6ff690c4770a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2
5	\\x8da67265706f7274a9736869706d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3036a57374617274d6ff690be500a3656e64d6ff690d3680aa73746172745f64617465aa323032352d31312d3036a8656e645f64617465aa323032352d31312d3037a3647565d6ff690d98f0a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7395a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636890a3706466c2
6	\\x8da67265706f7274aa73746174656d656e7473a66e756d62657201a674656e616e7489a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65a66c6f63616c65a2656ea863757272656e6379c0a6636f6c6f7572a723326635626433a46c6f676fc0ad6373765f64656c696d69746572a12cab6373765f646563696d616ca12ea6706572696f6487a56c6162656caa323032352d31312d3033a57374617274d6ff6907f080a3656e64d6ff69094200aa73746172745f64617465aa323032352d31312d3033a8656e645f64617465aa323032352d31312d3034a3647565d6ff6909a470a66576656e747390af706572696f645f74696d657a6f6e65a3555443a673656e646572bb5265706f727473203c7265706f7274734073686f702e746573743ea87265706c795f746fc0b2737562736372696265725f636f6c756d6e7396a674656e616e74a26964a56f776e6572a5656d61696ca46e616d65a66c6f63616c65a7636f6c756d6e7381a9736869706d656e747394a674656e616e74a973656c6c65725f6964a46974656daa757064617465645f6174a673686172656480a96d616e6461746f7279c2a8646973706c61797381a9736869706d656e747384a7636f6c756d6e7393a973656c6c65725f6964a46974656daa757064617465645f6174a6696e6c696e6592a46974656daa757064617465645f6174a369647391a973656c6c65725f6964a661747461636891a3637376a3706466c2
\.


--
-- Data for Name: event_runs; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.event_runs (event_id, report, run_id) FROM stdin;
\.


--
-- Data for Name: events; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.events (id, at, send_at, cancelled_at, listeners, tenant, kind, name, partition, payload) FROM stdin;
1	2027-01-08 10:14:02.932+00	\N	\N	\N	acme	shipment.updated	pending	\N	{"seller": 2, "item": "parcel"}
\.


--
-- Data for Name: evidence; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.evidence (id, received_at, at, delivery_id, attempt, hard, event, source, key, seal, relay, address, original, detail) FROM stdin;
\.


--
-- Data for Name: faults; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.faults (part, message, since) FROM stdin;
\.


--
-- Data for Name: former_addresses; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.former_addresses (delivery_id, address, address_hash) FROM stdin;
\.


--
-- Data for Name: history; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.history ("position", writer, at, run_id, delivery_id, action_id, worker, dated, version, attempt, state, reason, address, template, relay, body_hash) FROM stdin;
1	726	2027-01-08 10:13:31.949+00	1	\N	1	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N
2	726	2027-01-08 10:13:31.949+00	1	\N	1	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N
3	727	2027-01-08 10:13:31.959+00	1	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N
4	740	2027-01-08 10:13:34.856001+00	1	100000000	\N	1	2027-01-08 10:13:34+00	1	1	sent	250 2.0.0 Ok: queued as 1	s1@acme.test	a346df83a0c3	default	a734cfa4a58e394959c3db7bdaa5f2fe6e0266d9e4614acd04efa57af3105136
5	740	2027-01-08 10:13:34.868648+00	1	100000001	\N	1	2027-01-08 10:13:34+00	1	1	sent	250 2.0.0 Ok: queued as 2	s2@acme.test	a346df83a0c3	default	a4d2c6aa16e19dc655b3b44a539f85abf3a3bd5eb5d55700e04cf5bfdb8aba97
6	740	2027-01-08 10:13:34.879614+00	1	100000002	\N	1	2027-01-08 10:13:34+00	1	1	unknown	The whole mail was written, but no answer came. The relay closed the connection.	s3@acme.test	a346df83a0c3	default	b94091ab28283d3984f382d115e51ab64f379062aae6bdca2e390a931b34c899
7	747	2027-01-08 10:13:34.969418+00	1	100000003	\N	1	\N	1	1	failed	450 4.2.2 Mailbox full	s4@acme.test	a346df83a0c3	default	\N
8	747	2027-01-08 10:13:34.976259+00	1	100000004	\N	1	2027-01-08 10:13:34+00	1	1	sent	250 2.0.0 Ok: queued as 4	s5@acme.test	a346df83a0c3	default	bcce071b0eb3f8384e23617ba6b1dc3f63e6cf24889e953ed28e0f2e73a96020
9	747	2027-01-08 10:13:34.980725+00	1	100000005	\N	1	2027-01-08 10:13:34+00	1	1	sent	250 2.0.0 Ok: queued as 5	s6@acme.test	a346df83a0c3	default	1cfd949e4eccc8805082ea903bd5c6d490bfffa3ea434d60f10216d08917de52
10	747	2027-01-08 10:13:34.979+00	1	\N	\N	\N	\N	3	\N	done	\N	\N	\N	\N	\N
11	752	2027-01-08 10:13:41.752+00	2	\N	2	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N
12	752	2027-01-08 10:13:41.752+00	2	\N	2	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N
13	753	2027-01-08 10:13:41.778+00	2	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N
14	765	2027-01-08 10:13:43.496469+00	2	200000000	\N	2	2027-01-08 10:13:43+00	1	1	sent	250 2.0.0 Ok: queued as 6	s1@acme.test	a346df83a0c3	default	2f93416409a42a128faec147227dd7d4ac21ba88b66320ff0a7f85ccb2965534
15	765	2027-01-08 10:13:43.509293+00	2	200000001	\N	2	2027-01-08 10:13:43+00	1	1	sent	250 2.0.0 Ok: queued as 7	s2@acme.test	a346df83a0c3	default	4ebf06275cf256e7bfd489a72d9f12f6103f5d7f08b46d4034a70e6bda691301
16	765	2027-01-08 10:13:43.514692+00	2	200000002	\N	2	2027-01-08 10:13:43+00	1	1	sent	250 2.0.0 Ok: queued as 8	s3@acme.test	a346df83a0c3	default	8899480c421808732ce353f573e35528d2ef1b1d2a591c570b11f093481430a9
17	773	2027-01-08 10:13:43.550324+00	2	200000003	\N	2	2027-01-08 10:13:43+00	1	1	sent	250 2.0.0 Ok: queued as 9	s4@acme.test	a346df83a0c3	default	0653aa114fc0719c635200b59c8f03835f217ce0668a57474a3024f09700a5ee
18	773	2027-01-08 10:13:43.614556+00	2	200000004	\N	2	2027-01-08 10:13:43+00	1	1	sent	250 2.0.0 Ok: queued as 10	s5@acme.test	a346df83a0c3	default	e632d01054068a71f38f9ef66198c9e2289b3745bd0efaac804093bde8102f62
19	773	2027-01-08 10:13:43.622776+00	2	200000005	\N	2	2027-01-08 10:13:43+00	1	1	sent	250 2.0.0 Ok: queued as 11	s6@acme.test	a346df83a0c3	default	9bb62ed9a0e17a7bbae6807ae9bf812e8ef3123c75c2d24e89b329b22b62db1b
20	773	2027-01-08 10:13:43.632+00	2	\N	\N	\N	\N	3	\N	done	\N	\N	\N	\N	\N
21	775	2027-01-08 10:13:44.862+00	2	\N	3	\N	\N	4	\N	done	\N	\N	\N	\N	\N
22	775	2027-01-08 10:13:44.862+00	3	\N	3	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N
23	775	2027-01-08 10:13:44.862+00	3	\N	3	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N
24	776	2027-01-08 10:13:44.907+00	3	399999996	\N	\N	\N	0	\N	skipped	The subscriber already has this content.	\N	\N	\N	\N
25	776	2027-01-08 10:13:44.907+00	3	399999997	\N	\N	\N	0	\N	skipped	The subscriber already has this content.	\N	\N	\N	\N
26	776	2027-01-08 10:13:44.907+00	3	399999998	\N	\N	\N	0	\N	skipped	The subscriber already has this content.	\N	\N	\N	\N
27	776	2027-01-08 10:13:44.907+00	3	399999999	\N	\N	\N	0	\N	skipped	The subscriber already has this content.	\N	\N	\N	\N
28	776	2027-01-08 10:13:44.907+00	3	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N
29	785	2027-01-08 10:13:46.672453+00	3	300000000	\N	3	2027-01-08 10:13:46+00	1	1	sent	250 2.0.0 Ok: queued as 12	s1@acme.test	a346df83a0c3	default	c559de6d85d5e546ce9dbfb1e0e4d0acfc656181c62c8685770770ae36d82e33
30	785	2027-01-08 10:13:46.673198+00	3	300000001	\N	3	\N	1	1	queued	450 4.2.2 Mailbox full	s2@acme.test	a346df83a0c3	default	\N
31	788	2027-01-08 10:13:49.435+00	4	\N	4	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N
32	788	2027-01-08 10:13:49.435+00	4	\N	4	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N
33	789	2027-01-08 10:13:49.479+00	4	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N
34	807	2027-01-08 10:13:52.57769+00	4	400000000	\N	4	2027-01-08 10:13:52+00	1	1	sent	250 2.0.0 Ok: queued as 13	s1@acme.test	a346df83a0c3	default	c80a5ba54734bb4ad62f1e2abd87bcad49c9a783599b9fb73deada590a2a69da
35	807	2027-01-08 10:13:52.589116+00	4	400000001	\N	4	2027-01-08 10:13:52+00	1	1	sent	250 2.0.0 Ok: queued as 14	s2@acme.test	a346df83a0c3	default	944ae38e784d49e5006e33f6fd266c754e833413a994778b3635a4061a960f7e
36	807	2027-01-08 10:13:52.692492+00	4	400000002	\N	4	2027-01-08 10:13:52+00	1	1	sent	250 2.0.0 Ok: queued as 15	s3@acme.test	a346df83a0c3	default	748414b6713444cb9687563f75a24783443c3612ea1f1835a73137ea2c889cfe
37	807	2027-01-08 10:13:52.714926+00	4	400000003	\N	4	2027-01-08 10:13:52+00	1	1	sent	250 2.0.0 Ok: queued as 16	s4@acme.test	a346df83a0c3	default	0e8e2e388acb1a605afea177ecbc09acdf230097923b1f8f49bc63d8ca8604e3
38	807	2027-01-08 10:13:52.717238+00	4	400000004	\N	4	\N	1	1	queued	450 4.2.2 Mailbox full	s5@acme.test	a346df83a0c3	default	\N
39	807	2027-01-08 10:13:52.725188+00	4	400000005	\N	4	2027-01-08 10:13:52+00	1	1	sent	250 2.0.0 Ok: queued as 17	s6@acme.test	a346df83a0c3	default	ec42c565b9908ddd4bfaeb217ff821d4c54ae88130e3b6a4a07b6247291a841a
40	810	2027-01-08 10:13:54.918+00	5	\N	5	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N
41	810	2027-01-08 10:13:54.918+00	5	\N	5	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N
42	811	2027-01-08 10:13:54.951+00	5	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N
43	818	2027-01-08 10:13:59.602+00	6	\N	7	\N	\N	0	\N	waiting	\N	\N	\N	\N	\N
44	818	2027-01-08 10:13:59.602+00	6	\N	7	\N	\N	1	\N	waiting	\N	\N	\N	\N	\N
45	819	2027-01-08 10:13:59.627+00	6	\N	\N	\N	\N	2	\N	sending	\N	\N	\N	\N	\N
\.


--
-- Data for Name: identity; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.identity (id, created_at, secret, origin, moved_to, pruned_writer, pruned_position) FROM stdin;
f9000a8da5fc25d6cdf17c51637508c8	2027-01-08 10:13:31.045+00	\\x39136346340f840cae0fbb6b17f9945030c8eb1454566a956453bf44b6f5c9eb	cluster 7728377786792963374, database 5, table 16522, timeline 00000001	\N	0	0
\.


--
-- Data for Name: incidents; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.incidents (id, acknowledged, alerted, alerting_until) FROM stdin;
\.


--
-- Data for Name: listeners; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.listeners (report, kind, delay_seconds, coalesce_seconds) FROM stdin;
updates	shipment.updated	0	\N
\.


--
-- Data for Name: outages; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.outages (relay, tenant, reason, since, probe_at, probes, probed) FROM stdin;
\.


--
-- Data for Name: pauses; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.pauses (report, tenant, period, since, actor, reason) FROM stdin;
shipments		2025-11-06	2027-01-08 10:13:57.824+00	operator@host	\N
\.


--
-- Data for Name: problems; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.problems (report, tenant, message, since) FROM stdin;
\.


--
-- Data for Name: queue; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.queue (id, run_id, first, last, turn, since, not_before, priority, relay, tenant) FROM stdin;
9	3	300000001	300000001	0	2027-01-08 11:22:13.668583+00	2027-01-08 11:22:13.668583+00	2	default	acme
13	4	400000004	400000004	0	2027-01-08 11:22:01.923705+00	2027-01-08 11:22:01.923705+00	2	default	acme
14	5	500000000	500000005	0	2027-01-08 10:13:54.951+00	\N	2	default	acme
15	6	600000000	600000000	0	2027-01-08 10:13:59.627+00	\N	2	default	acme
\.


--
-- Data for Name: runs; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.runs (id, report, tenant, period, edition, start, "end", start_date, end_date, due, timezone, state, reason, priority, "only", lane, relay, version, read_at, fence, failures, released, superseded, frozen_at, done_at, pruned, cleared, read_seconds, rows, retries, audience, queued, sent, delivered, bounced, unknown, rejected, failed, cancelled, skipped) FROM stdin;
1	shipments	acme	2025-11-03	1	2025-11-03 00:00:00+00	2025-11-04 00:00:00+00	2025-11-03	2025-11-04	2025-11-04 07:00:00+00	UTC	done	\N	2	\N	\N	default	3	\N	2	0	f	f	2027-01-08 10:13:31.959+00	2027-01-08 10:13:34.979+00	0	0	0.00507926000000225	6	0	6	0	4	0	0	1	0	1	0	0
2	shipments	acme	2025-11-04	1	2025-11-04 00:00:00+00	2025-11-05 00:00:00+00	2025-11-04	2025-11-05	2025-11-05 07:00:00+00	UTC	done	\N	2	\N	\N	default	4	\N	2	0	f	t	2027-01-08 10:13:41.778+00	2027-01-08 10:13:43.632+00	0	0	0.009041800000034073	6	0	6	0	6	0	0	0	0	0	0	0
3	shipments	acme	2025-11-04	2	2025-11-04 00:00:00+00	2025-11-05 00:00:00+00	2025-11-04	2025-11-05	2027-01-08 10:13:44.862+00	UTC	sending	\N	2	\N	\N	default	2	\N	2	0	f	f	2027-01-08 10:13:44.907+00	\N	0	0	0.016787589999978536	6	1	6	1	1	0	0	0	0	0	0	4
4	shipments	acme	2025-11-05	1	2025-11-05 00:00:00+00	2025-11-06 00:00:00+00	2025-11-05	2025-11-06	2025-11-06 07:00:00+00	UTC	sending	\N	2	\N	\N	default	2	\N	2	0	f	f	2027-01-08 10:13:49.479+00	\N	0	0	0.014245049999999537	6	1	6	1	5	0	0	0	0	0	0	0
5	shipments	acme	2025-11-06	1	2025-11-06 00:00:00+00	2025-11-07 00:00:00+00	2025-11-06	2025-11-07	2025-11-07 07:00:00+00	UTC	sending	\N	2	\N	\N	default	2	\N	2	0	f	f	2027-01-08 10:13:54.951+00	\N	0	0	0.00928339999995842	6	0	6	6	0	0	0	0	0	0	0	0
6	statements	acme	2025-11-03	1	2025-11-03 00:00:00+00	2025-11-04 00:00:00+00	2025-11-03	2025-11-04	2025-11-04 07:00:00+00	UTC	sending	\N	2	\N	\N	default	2	\N	2	0	f	f	2027-01-08 10:13:59.627+00	\N	0	0	0.009115380000025652	6	0	1	1	0	0	0	0	0	0	0	0
\.


--
-- Data for Name: seats; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.seats (relay, worker, connections) FROM stdin;
\.


--
-- Data for Name: spent; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.spent (id, relay, at, mails) FROM stdin;
\.


--
-- Data for Name: submissions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.submissions (id, at, answer) FROM stdin;
\.


--
-- Data for Name: suppressions; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.suppressions (id, since, lifted_at, whom, tenant, ground, report, subscriber, address, source, reason) FROM stdin;
1	2027-01-08 10:14:01.312+00	\N	3b3861ce3d5540a93726f1ddafd83be6		manual	\N	\N	s6@acme.test	operator@host	\N
\.


--
-- Data for Name: templates; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.templates (version, files) FROM stdin;
a346df83a0c3	{"subject":"Shipments for {{ period.label }}","signature.html":"<p>Original signature</p>","body.html":"<p>Hello {{ subscriber.name }}</p>{% for row in data.shipments %}<p>{{ row.item }}</p>{% endfor %}","body.txt":"Hello {{ subscriber.name }}:{% for row in data.shipments %} [{{ row.item }}]{% endfor %}","phrases.json":"{\\"en\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Others\\", \\"more_rows\\": \\"Showing {shown} of {count} rows. All of them are in the attached file.\\", \\"all_rows\\": \\"all rows\\", \\"nothing\\": \\"There is nothing to report for this period.\\", \\"late\\": \\"Reported late, from earlier periods\\", \\"correction\\": \\"Correction\\", \\"corrected\\": \\"This report replaces any that you had for the same period.\\", \\"sent_to\\": \\"Sent to\\", \\"unsubscribe\\": \\"Unsubscribe\\"}, \\"de\\": {\\"total\\": \\"Summe\\", \\"others\\": \\"Weitere\\", \\"more_rows\\": \\"{shown} von {count} Zeilen. Alle stehen in der angeh\\\\u00e4ngten Datei.\\", \\"all_rows\\": \\"alle Zeilen\\", \\"nothing\\": \\"F\\\\u00fcr diesen Zeitraum gibt es nichts zu berichten.\\", \\"late\\": \\"Nachtr\\\\u00e4ge aus fr\\\\u00fcheren Zeitr\\\\u00e4umen\\", \\"correction\\": \\"Korrektur\\", \\"corrected\\": \\"Dieser Bericht ersetzt fr\\\\u00fchere Berichte f\\\\u00fcr denselben Zeitraum.\\", \\"sent_to\\": \\"Gesendet an\\", \\"unsubscribe\\": \\"Abbestellen\\"}, \\"es\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Otros\\", \\"more_rows\\": \\"Se muestran {shown} de {count} filas. Todas est\\\\u00e1n en el archivo adjunto.\\", \\"all_rows\\": \\"todas las filas\\", \\"nothing\\": \\"No hay nada que informar en este periodo.\\", \\"late\\": \\"Registros tard\\\\u00edos de periodos anteriores\\", \\"correction\\": \\"Correcci\\\\u00f3n\\", \\"corrected\\": \\"Este informe sustituye a los anteriores del mismo periodo.\\", \\"sent_to\\": \\"Enviado a\\", \\"unsubscribe\\": \\"Darse de baja\\"}, \\"fr\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Autres\\", \\"more_rows\\": \\"{shown} lignes sur {count}. Toutes figurent dans le fichier joint.\\", \\"all_rows\\": \\"toutes les lignes\\", \\"nothing\\": \\"Rien \\\\u00e0 signaler pour cette p\\\\u00e9riode.\\", \\"late\\": \\"Ajouts tardifs des p\\\\u00e9riodes pr\\\\u00e9c\\\\u00e9dentes\\", \\"correction\\": \\"Rectificatif\\", \\"corrected\\": \\"Ce rapport remplace les pr\\\\u00e9c\\\\u00e9dents pour la m\\\\u00eame p\\\\u00e9riode.\\", \\"sent_to\\": \\"Envoy\\\\u00e9 \\\\u00e0\\", \\"unsubscribe\\": \\"Se d\\\\u00e9sabonner\\"}, \\"ja\\": {\\"total\\": \\"\\\\u5408\\\\u8a08\\", \\"others\\": \\"\\\\u305d\\\\u306e\\\\u4ed6\\", \\"more_rows\\": \\"\\\\u5168{count}\\\\u4ef6\\\\u306e\\\\u3046\\\\u3061{shown}\\\\u4ef6\\\\u3092\\\\u8868\\\\u793a\\\\u3057\\\\u3066\\\\u3044\\\\u307e\\\\u3059\\\\u3002\\\\u5168\\\\u4ef6\\\\u306f\\\\u6dfb\\\\u4ed8\\\\u30d5\\\\u30a1\\\\u30a4\\\\u30eb\\\\u3092\\\\u3054\\\\u89a7\\\\u304f\\\\u3060\\\\u3055\\\\u3044\\\\u3002\\", \\"all_rows\\": \\"\\\\u5168\\\\u4ef6\\", \\"nothing\\": \\"\\\\u3053\\\\u306e\\\\u671f\\\\u9593\\\\u306e\\\\u5831\\\\u544a\\\\u306f\\\\u3042\\\\u308a\\\\u307e\\\\u305b\\\\u3093\\\\u3002\\", \\"late\\": \\"\\\\u4ee5\\\\u524d\\\\u306e\\\\u671f\\\\u9593\\\\u306e\\\\u8ffd\\\\u52a0\\\\u5206\\", \\"correction\\": \\"\\\\u8a02\\\\u6b63\\", \\"corrected\\": \\"\\\\u3053\\\\u306e\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u306f\\\\u3001\\\\u540c\\\\u3058\\\\u671f\\\\u9593\\\\u306e\\\\u4ee5\\\\u524d\\\\u306e\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u306b\\\\u4ee3\\\\u308f\\\\u308b\\\\u3082\\\\u306e\\\\u3067\\\\u3059\\\\u3002\\", \\"sent_to\\": \\"\\\\u9001\\\\u4fe1\\\\u5148\\", \\"unsubscribe\\": \\"\\\\u914d\\\\u4fe1\\\\u505c\\\\u6b62\\"}}"}
ebaa250f1304	{"subject":"Abrechnung {{ period.label }}","signature.html":"<p>Original signature</p>","body.html":"{% extends \\"layout.html\\" %}{% block content %}<p>{{ 1234.5 | number(2) }}</p>{% for row in data.shipments %}<p>{{ row.item }}</p>{% endfor %}{% include \\"signature.html\\" %}{% endblock %}","layout.html":"<!doctype html>\\n<!--rf:skip--><html lang=\\"{{ language }}\\">\\n<head>\\n<meta charset=\\"utf-8\\">\\n<meta name=\\"viewport\\" content=\\"width=device-width, initial-scale=1\\">\\n<meta name=\\"color-scheme\\" content=\\"light dark\\">\\n<title>{{ subject }}</title>\\n<style data-css-inline=\\"keep\\">\\n@media (max-width: 520px) {\\n.outer { padding: 0 !important }\\n.card { padding: 22px 14px !important; border-radius: 0 !important }\\n.grid, .bars { font-size: 13px !important }\\n.grid td, .grid th { padding-left: 3px !important; padding-right: 3px !important }\\n.figures td { padding: 12px 10px !important }\\n.value { font-size: 17px !important }\\n}\\n@media (prefers-color-scheme: dark) {\\nbody, .outer { background: #101216 !important }\\n.card { background: #1b1e24 !important; color: #e8eaee !important }\\n.card a, .brand { color: #a9c1ff !important }\\n.figures { background: #262a32 !important }\\n.grid td { border-color: #363b46 !important }\\n.muted, .note, .label, .axis, .grid th, .foot, .foot a { color: #a0a8b6 !important }\\n.good { background: #173c25 !important; color: #8fe0a9 !important }\\n.info { background: #1e3059 !important; color: #b3c9ff !important }\\n.warning, .notice { background: #42330f !important; color: #f5d27a !important }\\n.bad { background: #4b211e !important; color: #ffb1aa !important }\\n.neutral { background: #30353f !important; color: #ccd1da !important }\\n}\\n</style>\\n</head>\\n<body style=\\"margin:0;background:#f0f2f5\\">\\n<table role=\\"presentation\\" width=\\"100%\\" cellpadding=\\"0\\" cellspacing=\\"0\\"><tr><td class=\\"outer\\" align=\\"center\\" style=\\"padding:28px 12px;background:#f0f2f5\\">\\n<!--[if mso]><table role=\\"presentation\\" width=\\"640\\"><tr><td><![endif]-->\\n<table role=\\"presentation\\" width=\\"100%\\" cellpadding=\\"0\\" cellspacing=\\"0\\" style=\\"max-width:640px;font:15px/22px -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif\\">\\n<tr><td class=\\"card\\" align=\\"left\\" style=\\"padding:28px 32px;border-top:4px solid {{ tenant.colour }};border-radius:10px;background:#ffffff;color:#1b1f27\\">\\n{% block header %}<div class=\\"brand\\" style=\\"margin:0 0 22px;font-weight:700;color:{{ tenant.colour }}\\">\\n{%- if tenant.logo %}<img src=\\"{{ tenant.logo }}\\" alt=\\"{{ tenant.name }}\\" height=\\"32\\" style=\\"border:0\\">{% else %}{{ tenant.name }}{% endif -%}\\n</div>{% endblock %}\\n<!--rf:-->{% if edition > 1 %}<p class=\\"notice\\"><b>{{ words.correction }}.</b> {{ words.corrected }}</p>{% endif %}\\n{% block content %}{% endblock %}<!--rf:skip-->\\n</td></tr>\\n<tr><td class=\\"foot\\" align=\\"center\\" style=\\"padding:18px 16px;font-size:12px;line-height:18px;color:#626a78\\">\\n{% block footer %}{{ words.sent_to }} {{ subscriber.email }} &middot; <!--rf:mail-->{{ tenant.name }}\\n{%- if unsubscribe_url %}<br><a href=\\"{{ unsubscribe_url }}\\" style=\\"color:#626a78\\">{{ words.unsubscribe }}</a>{% endif %}{% endblock %}<!--rf:skip-->\\n</td></tr>\\n</table>\\n<!--[if mso]></td></tr></table><![endif]-->\\n</td></tr></table>\\n</body>\\n</html>\\n","macros.html":"{# How the components look. They are tables throughout, since that is all that Outlook lays out. #}\\n\\n{% macro figures(items) -%}\\n<table role=\\"presentation\\" class=\\"figures\\" width=\\"100%\\" cellpadding=\\"0\\" cellspacing=\\"0\\"><tr>\\n{%- for label, value in items %}<td valign=\\"top\\"><div class=\\"label\\">{{ label }}</div><div class=\\"value\\">{{ value }}</div></td>{% endfor -%}\\n</tr></table>\\n{%- endmacro %}\\n\\n{# Each cell comes with whether it is a number. What stands between the two `row` comments is repeated for each row. #}\\n{% macro table(headings, row, totals, note) -%}\\n<table class=\\"grid\\" width=\\"100%\\" cellpadding=\\"0\\" cellspacing=\\"0\\"><tr>\\n{%- for numeric, cell in headings %}{% if numeric %}<th align=\\"right\\">{{ cell }}</th>{% else %}<th align=\\"left\\">{{ cell }}</th>{% endif %}{% endfor -%}\\n</tr><!--row--><tr>\\n{%- for numeric, cell in row %}{% if numeric %}<td align=\\"right\\" nowrap>{{ cell }}</td>{% else %}<td>{{ cell }}</td>{% endif %}{% endfor -%}\\n</tr><!--row-->\\n{%- if totals %}<tr class=\\"sum\\">\\n{%- for numeric, cell in totals %}{% if numeric %}<td align=\\"right\\" nowrap>{{ cell }}</td>{% else %}<td>{{ cell }}</td>{% endif %}{% endfor -%}\\n</tr>{% endif -%}\\n</table>\\n{%- if note %}<p class=\\"note\\">{{ note }}</p>{% endif %}\\n{%- endmacro %}\\n\\n{% macro badge(text, tone) -%}\\n{% if tone == \\"good\\" %}<span class=\\"badge good\\">{{ text }}</span>\\n{%- elif tone == \\"info\\" %}<span class=\\"badge info\\">{{ text }}</span>\\n{%- elif tone == \\"warning\\" %}<span class=\\"badge warning\\">{{ text }}</span>\\n{%- elif tone == \\"bad\\" %}<span class=\\"badge bad\\">{{ text }}</span>\\n{%- else %}<span class=\\"badge neutral\\">{{ text }}</span>{% endif %}\\n{%- endmacro %}\\n\\n{% macro bar_chart(bars, colour) -%}\\n<table class=\\"bars\\" width=\\"100%\\" cellpadding=\\"0\\" cellspacing=\\"0\\">\\n{%- for label, value, width, negative in bars %}<tr>\\n<td class=\\"side\\" width=\\"30%\\">{{ label }}</td>\\n<td width=\\"55%\\">{% if width %}<table role=\\"presentation\\" width=\\"{{ width }}%\\" cellpadding=\\"0\\" cellspacing=\\"0\\"><tr><td class=\\"bar\\" height=\\"14\\" bgcolor=\\"{{ '#98a0ad' if negative else colour }}\\">&nbsp;</td></tr></table>{% endif %}</td>\\n<td class=\\"side\\" align=\\"right\\" nowrap>{{ value }}</td>\\n</tr>{% endfor -%}\\n</table>\\n{%- endmacro %}\\n\\n{% macro line_chart(source, description, labels, scale) -%}\\n<table role=\\"presentation\\" class=\\"bars\\" width=\\"100%\\" cellpadding=\\"0\\" cellspacing=\\"0\\">\\n<tr><td class=\\"axis\\" align=\\"right\\" valign=\\"top\\" nowrap style=\\"padding-right:8px\\">{{ scale[1] }}</td>\\n<td colspan=\\"2\\" rowspan=\\"2\\" width=\\"100%\\"><img src=\\"{{ source }}\\" alt=\\"{{ description }}\\" width=\\"500\\" style=\\"display:block;width:100%;border:0\\"></td></tr>\\n<tr><td class=\\"axis\\" align=\\"right\\" valign=\\"bottom\\" nowrap style=\\"padding-right:8px\\">{{ scale[0] }}</td></tr>\\n<tr><td></td><td class=\\"axis\\">{{ labels[0] }}</td><td class=\\"axis\\" align=\\"right\\">{{ labels[-1] }}</td></tr>\\n</table>\\n{%- endmacro %}\\n","mail.css":"/* Inlined into every template once. A report's style.css comes after it. Phone and dark rules are in layout.html. */\\nh1 { margin: 0 0 8px; font-size: 24px; line-height: 30px }\\nh2 { margin: 32px 0 10px; font-size: 16px; line-height: 22px }\\np { margin: 0 0 16px }\\n.muted { color: #626a78 }\\n.note { margin: 10px 0 16px; font-size: 13px; color: #626a78 }\\n.notice { margin: 0 0 22px; padding: 12px 14px; border-radius: 8px; background: #fdf2d5; color: #6b4700 }\\n\\n.figures { margin: 20px 0 24px; border-radius: 10px; background: #f4f6f9 }\\n.figures td { padding: 14px 16px }\\n.label { font-size: 12px; color: #626a78 }\\n.value { font-size: 22px; line-height: 30px; font-weight: 700; white-space: nowrap }\\n\\n.grid { margin: 0 0 8px; border-collapse: collapse; font-size: 14px; line-height: 20px }\\n.grid th { padding: 6px; font-size: 12px; font-weight: 600; color: #626a78 }\\n.grid td { padding: 8px 6px; border-top: 1px solid #e4e7ec }\\n.grid .sum td { border-top: 2px solid #c6ccd6; font-weight: 700 }\\n\\n.badge { padding: 2px 8px; border-radius: 10px; font-size: 12px; font-weight: 600; white-space: nowrap }\\n.good { background: #dcf5e4; color: #14622f }\\n.info { background: #dfeaff; color: #1f47a8 }\\n.warning { background: #fdefc8; color: #764d00 }\\n.bad { background: #fde0de; color: #a01f17 }\\n.neutral { background: #eaecf0; color: #434a57 }\\n\\n.bars { margin: 0 0 8px; font-size: 14px; line-height: 20px }\\n.side { padding: 5px 6px }\\n.bar { border-radius: 3px; font-size: 1px; line-height: 14px }\\n.axis { font-size: 12px; line-height: 18px; color: #626a78 }\\n","phrases.json":"{\\"en\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Others\\", \\"more_rows\\": \\"Showing {shown} of {count} rows. All of them are in the attached file.\\", \\"all_rows\\": \\"all rows\\", \\"nothing\\": \\"There is nothing to report for this period.\\", \\"late\\": \\"Reported late, from earlier periods\\", \\"correction\\": \\"Correction\\", \\"corrected\\": \\"This report replaces any that you had for the same period.\\", \\"sent_to\\": \\"Sent to\\", \\"unsubscribe\\": \\"Unsubscribe\\"}, \\"de\\": {\\"total\\": \\"Summe\\", \\"others\\": \\"Weitere\\", \\"more_rows\\": \\"{shown} von {count} Zeilen. Alle stehen in der angeh\\\\u00e4ngten Datei.\\", \\"all_rows\\": \\"alle Zeilen\\", \\"nothing\\": \\"F\\\\u00fcr diesen Zeitraum gibt es nichts zu berichten.\\", \\"late\\": \\"Nachtr\\\\u00e4ge aus fr\\\\u00fcheren Zeitr\\\\u00e4umen\\", \\"correction\\": \\"Korrektur\\", \\"corrected\\": \\"Dieser Bericht ersetzt fr\\\\u00fchere Berichte f\\\\u00fcr denselben Zeitraum.\\", \\"sent_to\\": \\"Gesendet an\\", \\"unsubscribe\\": \\"Abbestellen\\"}, \\"es\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Otros\\", \\"more_rows\\": \\"Se muestran {shown} de {count} filas. Todas est\\\\u00e1n en el archivo adjunto.\\", \\"all_rows\\": \\"todas las filas\\", \\"nothing\\": \\"No hay nada que informar en este periodo.\\", \\"late\\": \\"Registros tard\\\\u00edos de periodos anteriores\\", \\"correction\\": \\"Correcci\\\\u00f3n\\", \\"corrected\\": \\"Este informe sustituye a los anteriores del mismo periodo.\\", \\"sent_to\\": \\"Enviado a\\", \\"unsubscribe\\": \\"Darse de baja\\"}, \\"fr\\": {\\"total\\": \\"Total\\", \\"others\\": \\"Autres\\", \\"more_rows\\": \\"{shown} lignes sur {count}. Toutes figurent dans le fichier joint.\\", \\"all_rows\\": \\"toutes les lignes\\", \\"nothing\\": \\"Rien \\\\u00e0 signaler pour cette p\\\\u00e9riode.\\", \\"late\\": \\"Ajouts tardifs des p\\\\u00e9riodes pr\\\\u00e9c\\\\u00e9dentes\\", \\"correction\\": \\"Rectificatif\\", \\"corrected\\": \\"Ce rapport remplace les pr\\\\u00e9c\\\\u00e9dents pour la m\\\\u00eame p\\\\u00e9riode.\\", \\"sent_to\\": \\"Envoy\\\\u00e9 \\\\u00e0\\", \\"unsubscribe\\": \\"Se d\\\\u00e9sabonner\\"}, \\"ja\\": {\\"total\\": \\"\\\\u5408\\\\u8a08\\", \\"others\\": \\"\\\\u305d\\\\u306e\\\\u4ed6\\", \\"more_rows\\": \\"\\\\u5168{count}\\\\u4ef6\\\\u306e\\\\u3046\\\\u3061{shown}\\\\u4ef6\\\\u3092\\\\u8868\\\\u793a\\\\u3057\\\\u3066\\\\u3044\\\\u307e\\\\u3059\\\\u3002\\\\u5168\\\\u4ef6\\\\u306f\\\\u6dfb\\\\u4ed8\\\\u30d5\\\\u30a1\\\\u30a4\\\\u30eb\\\\u3092\\\\u3054\\\\u89a7\\\\u304f\\\\u3060\\\\u3055\\\\u3044\\\\u3002\\", \\"all_rows\\": \\"\\\\u5168\\\\u4ef6\\", \\"nothing\\": \\"\\\\u3053\\\\u306e\\\\u671f\\\\u9593\\\\u306e\\\\u5831\\\\u544a\\\\u306f\\\\u3042\\\\u308a\\\\u307e\\\\u305b\\\\u3093\\\\u3002\\", \\"late\\": \\"\\\\u4ee5\\\\u524d\\\\u306e\\\\u671f\\\\u9593\\\\u306e\\\\u8ffd\\\\u52a0\\\\u5206\\", \\"correction\\": \\"\\\\u8a02\\\\u6b63\\", \\"corrected\\": \\"\\\\u3053\\\\u306e\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u306f\\\\u3001\\\\u540c\\\\u3058\\\\u671f\\\\u9593\\\\u306e\\\\u4ee5\\\\u524d\\\\u306e\\\\u30ec\\\\u30dd\\\\u30fc\\\\u30c8\\\\u306b\\\\u4ee3\\\\u308f\\\\u308b\\\\u3082\\\\u306e\\\\u3067\\\\u3059\\\\u3002\\", \\"sent_to\\": \\"\\\\u9001\\\\u4fe1\\\\u5148\\", \\"unsubscribe\\": \\"\\\\u914d\\\\u4fe1\\\\u505c\\\\u6b62\\"}}"}
\.


--
-- Data for Name: tenants; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.tenants (id, timezone, fields) FROM stdin;
acme	UTC	\\x83a26964a461636d65a874696d657a6f6e65a3555443a46e616d65a461636d65
\.


--
-- Data for Name: tokens; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.tokens (name, digest, role, tenants, created_at, expires_at, revoked_at) FROM stdin;
helpdesk	\\xe42ebffd0ad98f1ded4d64bffab540c38918311bc881671e4e3fe0e0ebbdfd36	support	\N	2027-01-08 10:14:04.417+00	\N	\N
\.


--
-- Data for Name: workers; Type: TABLE DATA; Schema: reportfan; Owner: -
--

COPY reportfan.workers (id, name, started_at, lease_until) FROM stdin;
\.


--
-- Name: actions_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.actions_id_seq', 9, true);


--
-- Name: events_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.events_id_seq', 1, true);


--
-- Name: history_position_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.history_position_seq', 45, true);


--
-- Name: queue_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.queue_id_seq', 15, true);


--
-- Name: runs_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.runs_id_seq', 6, true);


--
-- Name: spent_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.spent_id_seq', 1, false);


--
-- Name: suppressions_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.suppressions_id_seq', 1, true);


--
-- Name: workers_id_seq; Type: SEQUENCE SET; Schema: reportfan; Owner: -
--

SELECT pg_catalog.setval('reportfan.workers_id_seq', 4, true);


--
-- Name: actions actions_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.actions
    ADD CONSTRAINT actions_pk PRIMARY KEY (id);


--
-- Name: alembic_version alembic_version_pkc; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);


--
-- Name: bookmarks bookmarks_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.bookmarks
    ADD CONSTRAINT bookmarks_pk PRIMARY KEY (mailbox);


--
-- Name: claims claims_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.claims
    ADD CONSTRAINT claims_pk PRIMARY KEY (delivery_id);


--
-- Name: consumers consumers_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.consumers
    ADD CONSTRAINT consumers_pk PRIMARY KEY (name);


--
-- Name: contents contents_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.contents
    ADD CONSTRAINT contents_pk PRIMARY KEY (run_id, owner, part);


--
-- Name: cursors cursors_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.cursors
    ADD CONSTRAINT cursors_pk PRIMARY KEY (report, tenant);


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
    ADD CONSTRAINT events_tenant_kind_name_uq UNIQUE (tenant, kind, name);


--
-- Name: evidence evidence_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.evidence
    ADD CONSTRAINT evidence_pk PRIMARY KEY (id);


--
-- Name: faults faults_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.faults
    ADD CONSTRAINT faults_pk PRIMARY KEY (part);


--
-- Name: former_addresses former_addresses_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.former_addresses
    ADD CONSTRAINT former_addresses_pk PRIMARY KEY (delivery_id, address);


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
-- Name: identity identity_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.identity
    ADD CONSTRAINT identity_pk PRIMARY KEY (id);


--
-- Name: incidents incidents_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.incidents
    ADD CONSTRAINT incidents_pk PRIMARY KEY (id);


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
-- Name: problems problems_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.problems
    ADD CONSTRAINT problems_pk PRIMARY KEY (report, tenant);


--
-- Name: queue queue_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.queue
    ADD CONSTRAINT queue_pk PRIMARY KEY (id);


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
-- Name: seats seats_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.seats
    ADD CONSTRAINT seats_pk PRIMARY KEY (relay, worker);


--
-- Name: spent spent_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.spent
    ADD CONSTRAINT spent_pk PRIMARY KEY (id);


--
-- Name: submissions submissions_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.submissions
    ADD CONSTRAINT submissions_pk PRIMARY KEY (id);


--
-- Name: suppressions suppressions_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.suppressions
    ADD CONSTRAINT suppressions_pk PRIMARY KEY (id);


--
-- Name: suppressions suppressions_whom_tenant_ground_uq; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.suppressions
    ADD CONSTRAINT suppressions_whom_tenant_ground_uq UNIQUE (whom, tenant, ground);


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
-- Name: workers workers_pk; Type: CONSTRAINT; Schema: reportfan; Owner: -
--

ALTER TABLE ONLY reportfan.workers
    ADD CONSTRAINT workers_pk PRIMARY KEY (id);


--
-- Name: claims_worker_batch_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX claims_worker_batch_ix ON reportfan.claims USING btree (worker, batch);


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
-- Name: event_runs_run_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX event_runs_run_id_ix ON reportfan.event_runs USING btree (run_id);


--
-- Name: events_unheard_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX events_unheard_ix ON reportfan.events USING btree (at) WHERE (listeners = 0);


--
-- Name: events_unrouted_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX events_unrouted_ix ON reportfan.events USING btree (id) WHERE (listeners IS NULL);


--
-- Name: events_with_payload_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX events_with_payload_ix ON reportfan.events USING btree (at) WHERE (payload IS NOT NULL);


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
-- Name: history_of_run_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX history_of_run_ix ON reportfan.history USING btree (run_id) WHERE (delivery_id IS NULL);


--
-- Name: history_writer_position_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX history_writer_position_ix ON reportfan.history USING btree (writer, "position");


--
-- Name: queue_deferred_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_deferred_ix ON reportfan.queue USING btree (not_before) WHERE (not_before IS NOT NULL);


--
-- Name: queue_ready_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_ready_ix ON reportfan.queue USING btree (relay, priority, turn, id) WHERE (not_before IS NULL);


--
-- Name: queue_run_id_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_run_id_ix ON reportfan.queue USING btree (run_id);


--
-- Name: queue_tenant_priority_turn_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX queue_tenant_priority_turn_ix ON reportfan.queue USING btree (tenant, priority, turn);


--
-- Name: runs_cleared_frozen_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_cleared_frozen_at_ix ON reportfan.runs USING btree (cleared, frozen_at);


--
-- Name: runs_due_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_due_ix ON reportfan.runs USING btree (due);


--
-- Name: runs_for_nobody_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_for_nobody_ix ON reportfan.runs USING btree (due) WHERE ((state = 'done'::text) AND (audience = rejected) AND (edition = 1) AND (start IS NOT NULL));


--
-- Name: runs_frozen_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_frozen_at_ix ON reportfan.runs USING btree (frozen_at);


--
-- Name: runs_in_lane_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_in_lane_ix ON reportfan.runs USING btree (tenant, lane) WHERE ((lane IS NOT NULL) AND ((queued > 0) OR (read_at IS NOT NULL)));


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

CREATE INDEX runs_unread_ix ON reportfan.runs USING btree (priority, read_at) WHERE (read_at IS NOT NULL);


--
-- Name: runs_unsettled_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX runs_unsettled_ix ON reportfan.runs USING btree (due) WHERE ((state <> ALL (ARRAY['done'::text, 'cancelled'::text])) OR (queued > 0) OR (unknown > 0) OR (failed > 0) OR ("only" IS NOT NULL));


--
-- Name: spent_relay_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX spent_relay_at_ix ON reportfan.spent USING btree (relay, at);


--
-- Name: submissions_at_ix; Type: INDEX; Schema: reportfan; Owner: -
--

CREATE INDEX submissions_at_ix ON reportfan.submissions USING btree (at);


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

\unrestrict eUuAHF8aIAj7XirNIPH7lQuk38JCsu8ARLXJx01tt319qIOCNv3lYc4cn5zWWNB

