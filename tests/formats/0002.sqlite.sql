BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE "audit_log" (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	occurred_at TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	command TEXT NOT NULL, 
	tenant TEXT, 
	summary TEXT NOT NULL, 
	reason TEXT
);
INSERT INTO "audit_log" VALUES(1,'2027-01-08 17:15:20.054','operator@host','replay','acme','shipments 2025-11-03, tenant acme: 3 to send',NULL);
INSERT INTO "audit_log" VALUES(2,'2027-01-08 17:15:20.631','operator@host','replay','acme','shipments 2025-11-04, tenant acme: 3 to send',NULL);
INSERT INTO "audit_log" VALUES(3,'2027-01-08 17:15:20.819','operator@host','suppress',NULL,'added 1 address',NULL);
INSERT INTO "audit_log" VALUES(4,'2027-01-08 17:15:20.961','operator@host','token create',NULL,'ana: support for all tenants',NULL);
CREATE TABLE audit_targets (
	entry_id BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	tenant TEXT, 
	report TEXT, 
	period TEXT, 
	"key" TEXT, 
	outcome TEXT, 
	mail_count BIGINT, 
	CONSTRAINT audit_targets_pk PRIMARY KEY (entry_id, position)
);
INSERT INTO "audit_targets" VALUES(1,0,'acme','shipments','2025-11-03',NULL,'queued',3);
INSERT INTO "audit_targets" VALUES(2,0,'acme','shipments','2025-11-04',NULL,'queued',3);
INSERT INTO "audit_targets" VALUES(3,0,'',NULL,NULL,NULL,'added to the do-not-mail list',NULL);
INSERT INTO "audit_targets" VALUES(4,0,NULL,NULL,NULL,NULL,'token created',NULL);
CREATE TABLE claims (
	delivery_id INTEGER NOT NULL, 
	worker_id BIGINT NOT NULL, 
	batch_number BIGINT NOT NULL, 
	relay TEXT NOT NULL, 
	intent TEXT, 
	outcome TEXT, 
	CONSTRAINT claims_pk PRIMARY KEY (delivery_id)
);
CREATE TABLE clock_gaps (
	position BIGINT NOT NULL, 
	started_at TEXT NOT NULL, 
	ended_at TEXT NOT NULL, 
	CONSTRAINT clock_gaps_pk PRIMARY KEY (position)
);
CREATE TABLE commit_counters (
	id TEXT NOT NULL, 
	commit_count BIGINT NOT NULL, 
	observed_count BIGINT, 
	observed_at TEXT, 
	CONSTRAINT commit_counters_pk PRIMARY KEY (id)
);
INSERT INTO "commit_counters" VALUES('01a2f64c386272baa27d889b908ac555',18,NULL,NULL);
INSERT INTO "commit_counters" VALUES('01a2f64c39b376269acf896fc01632b0',4,NULL,NULL);
CREATE TABLE "component_errors" (
	component TEXT NOT NULL, 
	message TEXT NOT NULL, 
	started_at TEXT NOT NULL, 
	CONSTRAINT faults_pk PRIMARY KEY (component)
);
CREATE TABLE "connection_slots" (
	relay TEXT NOT NULL, 
	worker_id BIGINT NOT NULL, 
	connections INTEGER NOT NULL, 
	CONSTRAINT seats_pk PRIMARY KEY (relay, worker_id)
);
CREATE TABLE consumers (
	name TEXT NOT NULL, 
	transaction_id BIGINT NOT NULL, 
	position BIGINT NOT NULL, 
	acknowledged_at TEXT NOT NULL, 
	pruned_at_start_transaction_id BIGINT NOT NULL, 
	pruned_at_start_position BIGINT NOT NULL, 
	CONSTRAINT consumers_pk PRIMARY KEY (name)
);
CREATE TABLE "cursors" (
	report TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	calendars TEXT NOT NULL, 
	watermark TEXT NOT NULL, 
	next_due TEXT, 
	first_seen_at TEXT NOT NULL, 
	is_initial_tenant BOOLEAN NOT NULL, 
	is_absent BOOLEAN DEFAULT 0 NOT NULL, 
	returned_at TEXT, 
	rewound_from TEXT, 
	frequency TEXT DEFAULT '' NOT NULL, 
	is_original BOOLEAN DEFAULT 1 NOT NULL, 
	retired_at TEXT, 
	span_version INTEGER DEFAULT 0 NOT NULL, 
	CONSTRAINT cursors_pk PRIMARY KEY (report, tenant, frequency)
);
INSERT INTO "cursors" VALUES('shipments','acme','[{"calendar":{"timezone":"UTC","period_timezone":"UTC","every":"day","at":"07:00:00","settle":"PT60S"}}]','2027-01-08 00:00:00.000','2027-01-09 07:00:00.000','2027-01-08 17:15:20.054',1,0,NULL,NULL,'',1,NULL,0);
CREATE TABLE deliveries (
	id INTEGER NOT NULL, 
	next_attempt_at TEXT, 
	original_date_header TEXT, 
	version INTEGER DEFAULT 0 NOT NULL, 
	copy INTEGER DEFAULT 0 NOT NULL, 
	attempts INTEGER DEFAULT 0 NOT NULL, 
	retry_budget_used INTEGER DEFAULT 0 NOT NULL, 
	crash_count INTEGER, 
	row_count INTEGER NOT NULL, 
	subscriber_hash INTEGER NOT NULL, 
	address_hash INTEGER NOT NULL, 
	retry_refunded BOOLEAN DEFAULT 0 NOT NULL, 
	"key" BLOB NOT NULL, 
	subscriber TEXT NOT NULL, 
	address TEXT NOT NULL, 
	owners TEXT NOT NULL, 
	fields BLOB, 
	template TEXT NOT NULL, 
	state TEXT NOT NULL, 
	cause TEXT, 
	reason TEXT, route TEXT, 
	CONSTRAINT deliveries_pk PRIMARY KEY (id), 
	CONSTRAINT deliveries_only_queued_wait_ck CHECK (next_attempt_at IS NULL OR state = 'queued'), 
	CONSTRAINT deliveries_key_uq UNIQUE ("key")
);
INSERT INTO "deliveries" VALUES(100000000,NULL,NULL,1,0,1,1,NULL,1,64810935,-5130479,0,X'95B52BBDBEF674C605549202560692BFE52BB21B168B5BBD62AFB3F414957729','1','s1@acme.test','["1"]',X'95A461636D650101AC73314061636D652E74657374A853656C6C65722031','c69f5f09233a','sent',NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES(100000001,NULL,NULL,1,0,1,1,NULL,1,-1697268211,1716769040,0,X'910DC655CD25F808024C8E984341E5732203952AFA60EAFF1F8758ECF9CB8BD2','2','s2@acme.test','["2"]',X'95A461636D650202AC73324061636D652E74657374A853656C6C65722032','c69f5f09233a','rejected','refused','550 5.1.1 No such user',NULL);
INSERT INTO "deliveries" VALUES(100000002,NULL,NULL,1,0,1,1,NULL,1,-304968037,-1478684976,0,X'B4F7FC14E1C073DDD7D5986F9B2FE04F90BAD7D32034437AB7F51A7A78DCA14C','3','s3@acme.test','["3"]',X'95A461636D650303AC73334061636D652E74657374A853656C6C65722033','c69f5f09233a','unknown',NULL,'The whole mail was written, but no answer came. The relay closed the connection.',NULL);
INSERT INTO "deliveries" VALUES(200000000,NULL,NULL,0,0,0,0,NULL,1,64810935,-5130479,0,X'29CCDDAC0135D252AD5E24BFEDC7702EE0FD7C453B55A14FA0289AD3F326F623','1','s1@acme.test','["1"]',X'95A461636D650101AC73314061636D652E74657374A853656C6C65722031','c69f5f09233a','queued',NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES(200000001,NULL,NULL,0,0,0,0,NULL,1,-1697268211,1716769040,0,X'905AB5E1A7157B131301D3FF73D083C4FC91B70D4434AA143B32CBF97CE88D21','2','s2@acme.test','["2"]',X'95A461636D650202AC73324061636D652E74657374A853656C6C65722032','c69f5f09233a','queued',NULL,NULL,NULL);
INSERT INTO "deliveries" VALUES(200000002,NULL,NULL,0,0,0,0,NULL,1,-304968037,-1478684976,0,X'9BD0BC2D5936DFEB1165DC1F895B4BE6880069FA9FC72C4FDFCADFAB1DCFC379','3','s3@acme.test','["3"]',X'95A461636D650303AC73334061636D652E74657374A853656C6C65722033','c69f5f09233a','queued',NULL,NULL,NULL);
CREATE TABLE destination_counts (
	run_id BIGINT NOT NULL, 
	route TEXT NOT NULL, 
	queued INTEGER NOT NULL, 
	sent INTEGER NOT NULL, 
	delivered INTEGER NOT NULL, 
	bounced INTEGER NOT NULL, 
	unknown INTEGER NOT NULL, 
	rejected INTEGER NOT NULL, 
	failed INTEGER NOT NULL, 
	cancelled INTEGER NOT NULL, 
	skipped INTEGER NOT NULL, 
	CONSTRAINT destination_counts_pk PRIMARY KEY (run_id, route)
);
CREATE TABLE directory_backlog (
	last_id BIGINT NOT NULL, 
	first_id BIGINT NOT NULL, 
	CONSTRAINT directory_backlog_pk PRIMARY KEY (last_id, first_id)
);
INSERT INTO "directory_backlog" VALUES(199999999,100000000);
INSERT INTO "directory_backlog" VALUES(299999999,200000000);
CREATE TABLE directory_entries (
	id INTEGER NOT NULL, 
	delivery_id BIGINT NOT NULL, 
	address_hash INTEGER NOT NULL, 
	subscriber TEXT NOT NULL, 
	address TEXT NOT NULL, 
	name TEXT, 
	terms TEXT NOT NULL, 
	CONSTRAINT directory_entries_pk PRIMARY KEY (id)
);
CREATE TABLE directory_terms (
	term TEXT NOT NULL, 
	entry_id BIGINT NOT NULL, 
	tenant TEXT NOT NULL, 
	CONSTRAINT directory_terms_pk PRIMARY KEY (term, entry_id)
);
CREATE TABLE distinct_schedules (
	report TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	CONSTRAINT distinct_schedules_pk PRIMARY KEY (report, tenant)
);
CREATE TABLE editions (
	run_id INTEGER NOT NULL, 
	content BLOB NOT NULL, 
	CONSTRAINT editions_pk PRIMARY KEY (run_id)
);
INSERT INTO "editions" VALUES(1,X'DE0010A67265706F7274A9736869706D656E7473A66E756D62657201A674656E616E7489A26964A461636D65A874696D657A6F6E65A3555443A46E616D65A461636D65A66C6F63616C65A2656EA863757272656E6379C0A6636F6C6F7572A723326635626433A46C6F676FC0AD6373765F64656C696D69746572A12CAB6373765F646563696D616CA12EA6706572696F6487A56C6162656CAA323032352D31312D3033A57374617274D6FF6907F080A3656E64D6FF69094200AA73746172745F64617465AA323032352D31312D3033A8656E645F64617465AA323032352D31312D3034A3647565D6FF6909A470A66576656E747390AF706572696F645F74696D657A6F6E65A3555443A673656E646572BB5265706F727473203C7265706F7274734073686F702E746573743EA87265706C795F746FC0B2737562736372696265725F636F6C756D6E7395A674656E616E74A26964A56F776E6572A5656D61696CA46E616D65A7636F6C756D6E7381A9736869706D656E747394A674656E616E74A973656C6C65725F6964A46974656DAA757064617465645F6174A673686172656480A96D616E6461746F7279C2A8646973706C61797381A9736869706D656E747384A7636F6C756D6E7393A973656C6C65725F6964A46974656DAA757064617465645F6174A6696E6C696E6592A46974656DAA757064617465645F6174A369647391A973656C6C65725F6964A661747461636890A3706466C2B0737562736372696265725F747970657385A674656E616E74A474657874A26964A26964A56F776E6572A7696E7465676572A5656D61696CA474657874A46E616D65A474657874AC636F6C756D6E5F747970657381A9736869706D656E747384A674656E616E74A474657874A973656C6C65725F6964A26964A46974656DA474657874AA757064617465645F6174A7696E7374616E74A96672657175656E6379A3646179');
INSERT INTO "editions" VALUES(2,X'DE0010A67265706F7274A9736869706D656E7473A66E756D62657201A674656E616E7489A26964A461636D65A874696D657A6F6E65A3555443A46E616D65A461636D65A66C6F63616C65A2656EA863757272656E6379C0A6636F6C6F7572A723326635626433A46C6F676FC0AD6373765F64656C696D69746572A12CAB6373765F646563696D616CA12EA6706572696F6487A56C6162656CAA323032352D31312D3034A57374617274D6FF69094200A3656E64D6FF690A9380AA73746172745F64617465AA323032352D31312D3034A8656E645F64617465AA323032352D31312D3035A3647565D6FF690AF5F0A66576656E747390AF706572696F645F74696D657A6F6E65A3555443A673656E646572BB5265706F727473203C7265706F7274734073686F702E746573743EA87265706C795F746FC0B2737562736372696265725F636F6C756D6E7395A674656E616E74A26964A56F776E6572A5656D61696CA46E616D65A7636F6C756D6E7381A9736869706D656E747394A674656E616E74A973656C6C65725F6964A46974656DAA757064617465645F6174A673686172656480A96D616E6461746F7279C2A8646973706C61797381A9736869706D656E747384A7636F6C756D6E7393A973656C6C65725F6964A46974656DAA757064617465645F6174A6696E6C696E6592A46974656DAA757064617465645F6174A369647391A973656C6C65725F6964A661747461636890A3706466C2B0737562736372696265725F747970657385A674656E616E74A474657874A26964A26964A56F776E6572A7696E7465676572A5656D61696CA474657874A46E616D65A474657874AC636F6C756D6E5F747970657381A9736869706D656E747384A674656E616E74A474657874A973656C6C65725F6964A26964A46974656DA474657874AA757064617465645F6174A7696E7374616E74A96672657175656E6379A3646179');
CREATE TABLE event_runs (
	event_id BIGINT NOT NULL, 
	report TEXT NOT NULL, 
	run_id BIGINT NOT NULL, 
	CONSTRAINT event_runs_pk PRIMARY KEY (event_id, report)
);
CREATE TABLE events (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	created_at TEXT NOT NULL, 
	send_at TEXT, 
	cancelled_at TEXT, 
	listener_count INTEGER, 
	tenant TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	external_id TEXT NOT NULL, 
	partition TEXT, 
	payload TEXT, payload_hash BLOB, 
	CONSTRAINT events_tenant_kind_name_uq UNIQUE (tenant, kind, external_id)
);
INSERT INTO "events" VALUES(1,'2027-01-08 17:15:21.103',NULL,NULL,NULL,'acme','shipped','first',NULL,'{}',NULL);
CREATE TABLE evidence (
	id TEXT NOT NULL, 
	received_at TEXT NOT NULL, 
	occurred_at TEXT, 
	delivery_id BIGINT, 
	attempt INTEGER, 
	is_hard_bounce BOOLEAN NOT NULL, 
	event TEXT NOT NULL, 
	source TEXT NOT NULL, 
	"key" BLOB, 
	signature BLOB, 
	relay TEXT, 
	address TEXT, 
	original_recipient TEXT, 
	detail TEXT NOT NULL, is_permanent_bounce BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT evidence_pk PRIMARY KEY (id), 
	CONSTRAINT evidence_attempt_of_delivery_ck CHECK (attempt IS NULL OR delivery_id IS NOT NULL)
);
CREATE TABLE "finding_states" (
	id TEXT NOT NULL, 
	acknowledged TEXT, 
	alerted TEXT NOT NULL, 
	alerting_until TEXT, 
	CONSTRAINT incidents_pk PRIMARY KEY (id)
);
CREATE TABLE former_addresses (
	delivery_id BIGINT NOT NULL, 
	address TEXT NOT NULL, 
	address_hash INTEGER NOT NULL, 
	CONSTRAINT former_addresses_pk PRIMARY KEY (delivery_id, address)
);
CREATE TABLE frequency_spans (
	report TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	subscriber TEXT NOT NULL, 
	since TEXT NOT NULL, 
	frequency TEXT NOT NULL, 
	recorded_at TEXT NOT NULL, 
	CONSTRAINT frequency_spans_pk PRIMARY KEY (report, tenant, subscriber, since)
);
CREATE TABLE history (
	position INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	transaction_id BIGINT DEFAULT 0 NOT NULL, 
	occurred_at TEXT NOT NULL, 
	run_id BIGINT NOT NULL, 
	delivery_id BIGINT, 
	action_id BIGINT, 
	worker_id BIGINT, 
	date_header TEXT, 
	version INTEGER NOT NULL, 
	attempt INTEGER, 
	state TEXT NOT NULL, 
	reason TEXT, 
	address TEXT, 
	template TEXT, 
	relay TEXT, 
	body_hash TEXT, provider_message_id_hash INTEGER, 
	CONSTRAINT history_delivery_id_version_uq UNIQUE (delivery_id, version)
);
INSERT INTO "history" VALUES(1,0,'2027-01-08 17:15:20.070',1,NULL,1,NULL,NULL,0,NULL,'waiting',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "history" VALUES(2,0,'2027-01-08 17:15:20.070',1,NULL,1,NULL,NULL,1,NULL,'waiting',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "history" VALUES(3,0,'2027-01-08 17:15:20.090',1,NULL,NULL,NULL,NULL,2,NULL,'sending',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "history" VALUES(4,0,'2027-01-08 17:15:20.398',1,100000000,NULL,1,'2027-01-08 17:15:20.000',1,1,'sent','250 2.0.0 Ok: queued as 1','s1@acme.test','c69f5f09233a','default','1da104e139c02421df2780cbebcbfebeed39c544050a986cac659dbddbdabb48',NULL);
INSERT INTO "history" VALUES(5,0,'2027-01-08 17:15:20.414',1,100000001,NULL,1,NULL,1,1,'rejected','550 5.1.1 No such user','s2@acme.test','c69f5f09233a','default',NULL,NULL);
INSERT INTO "history" VALUES(6,0,'2027-01-08 17:15:20.450',1,100000002,NULL,1,'2027-01-08 17:15:20.000',1,1,'unknown','The whole mail was written, but no answer came. The relay closed the connection.','s3@acme.test','c69f5f09233a','default','ef52adf5fc00cacc21f7345169d72d40b1fad4580e174944c367bd2ddaae8f1e',NULL);
INSERT INTO "history" VALUES(7,0,'2027-01-08 17:15:20.456',1,NULL,NULL,NULL,NULL,3,NULL,'done',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "history" VALUES(8,0,'2027-01-08 17:15:20.663',2,NULL,2,NULL,NULL,0,NULL,'waiting',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "history" VALUES(9,0,'2027-01-08 17:15:20.663',2,NULL,2,NULL,NULL,1,NULL,'waiting',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "history" VALUES(10,0,'2027-01-08 17:15:20.691',2,NULL,NULL,NULL,NULL,2,NULL,'sending',NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE "idempotency_keys" (
	id TEXT NOT NULL, 
	created_at TEXT NOT NULL, 
	response BLOB, 
	CONSTRAINT submissions_pk PRIMARY KEY (id)
);
CREATE TABLE identity (
	id TEXT NOT NULL, 
	created_at TEXT NOT NULL, 
	secret BLOB NOT NULL, 
	origin TEXT NOT NULL, 
	moved_to TEXT, 
	pruned_writer BIGINT DEFAULT 0 NOT NULL, 
	pruned_position BIGINT DEFAULT 0 NOT NULL, generation BIGINT DEFAULT 0 NOT NULL, last_pruned_counter_id TEXT DEFAULT '' NOT NULL, restriction INTEGER, 
	CONSTRAINT identity_pk PRIMARY KEY (id)
);
INSERT INTO "identity" VALUES('b6e44a409d5c6425700a6d68ca8b2cf4','2027-01-08 17:15:19.256',X'63AC1090AC29F26F7AD27B3926818FEEF4930FB0F5F11C22E510BE6465405A6F','schema version 981037515',NULL,0,0,0,'',0);
CREATE TABLE "imap_checkpoints" (
	mailbox TEXT NOT NULL, 
	uid_validity BIGINT NOT NULL, 
	uid BIGINT NOT NULL, 
	CONSTRAINT bookmarks_pk PRIMARY KEY (mailbox)
);
CREATE TABLE known_ids (
	kind TEXT NOT NULL, 
	id TEXT NOT NULL, 
	first_seen_at TEXT NOT NULL, 
	absent_since TEXT, 
	acknowledged_at TEXT, 
	CONSTRAINT known_ids_pk PRIMARY KEY (kind, id)
);
INSERT INTO "known_ids" VALUES('report','shipments','2027-01-08 17:15:20.054',NULL,NULL);
INSERT INTO "known_ids" VALUES('tenant','acme','2027-01-08 17:15:20.054',NULL,NULL);
CREATE TABLE last_scheduler (
	host TEXT NOT NULL, 
	directory TEXT NOT NULL, 
	seen_at TEXT NOT NULL, 
	CONSTRAINT last_scheduler_pk PRIMARY KEY (host)
);
CREATE TABLE listeners (
	report TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	delay_seconds DOUBLE NOT NULL, 
	coalesce_seconds DOUBLE, 
	CONSTRAINT listeners_pk PRIMARY KEY (report)
);
CREATE TABLE outages (
	relay TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	started_at TEXT NOT NULL, 
	probe_at TEXT NOT NULL, 
	probe_count INTEGER NOT NULL, 
	last_probed_tenant TEXT NOT NULL, 
	CONSTRAINT outages_pk PRIMARY KEY (relay, tenant)
);
CREATE TABLE pauses (
	report TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	period TEXT NOT NULL, 
	started_at TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	reason TEXT, 
	CONSTRAINT pauses_pk PRIMARY KEY (report, tenant, period)
);
CREATE TABLE postfix_queue_entries (
	id TEXT NOT NULL, 
	created_at TEXT NOT NULL, 
	"key" BLOB NOT NULL, 
	CONSTRAINT postfix_queue_entries_pk PRIMARY KEY (id)
);
CREATE TABLE "project_errors" (
	report TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	message TEXT NOT NULL, 
	started_at TEXT NOT NULL, 
	CONSTRAINT problems_pk PRIMARY KEY (report, tenant)
);
CREATE TABLE project_sources (
	fingerprint TEXT NOT NULL, 
	CONSTRAINT project_sources_pk PRIMARY KEY (fingerprint)
);
CREATE TABLE queue (
	id INTEGER NOT NULL, 
	run_id BIGINT NOT NULL, 
	first BIGINT NOT NULL, 
	last BIGINT NOT NULL, 
	virtual_time BIGINT NOT NULL, 
	ready_at TEXT NOT NULL, 
	not_before TEXT, 
	priority INTEGER NOT NULL, 
	relay TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	CONSTRAINT queue_pk PRIMARY KEY (id)
);
INSERT INTO "queue" VALUES(1,2,200000000,200000002,0,'2027-01-08 17:15:20.691',NULL,2,'default','acme');
CREATE TABLE "rate_limit_usage" (
	id INTEGER NOT NULL, 
	relay TEXT NOT NULL, 
	occurred_at TEXT NOT NULL, 
	message_count INTEGER NOT NULL, 
	CONSTRAINT spent_pk PRIMARY KEY (id)
);
CREATE TABLE refresh_tokens (
	id TEXT NOT NULL, 
	leased_until TEXT, 
	ciphertext BLOB, 
	CONSTRAINT refresh_tokens_pk PRIMARY KEY (id)
);
CREATE TABLE renames (
	kind TEXT NOT NULL, 
	old_id TEXT NOT NULL, 
	new_id TEXT NOT NULL, 
	CONSTRAINT renames_pk PRIMARY KEY (kind, old_id)
);
CREATE TABLE "row_chunks" (
	run_id BIGINT NOT NULL, 
	owner TEXT NOT NULL, 
	chunk_index INTEGER NOT NULL, 
	content BLOB NOT NULL, first_owner TEXT, 
	CONSTRAINT contents_pk PRIMARY KEY (run_id, owner, chunk_index)
);
INSERT INTO "row_chunks" VALUES(1,'3',0,X'28B52FFD640C002D0300E40483A131C455919304A9736869706D656E74739194A461636D6501B161636D652D312D323032352D31312D3033C72B0992B32031323A30303A3030C71302A132C455919305023233C4559193060333080006470076C15C07E700635C9877CE9442B60905DF730A89','1');
INSERT INTO "row_chunks" VALUES(2,'3',0,X'28B52FFD640C002D0300E40483A131C455919304A9736869706D656E74739194A461636D6501B161636D652D312D323032352D31312D3034C72B0992B32031323A30303A3030C71302A132C455919305023233C4559193060333080006470076C15C07E700635C9877CE9442B609051E8AA2B4','1');
CREATE TABLE runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	report TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	period TEXT NOT NULL, 
	edition INTEGER NOT NULL, 
	start TEXT, 
	"end" TEXT, 
	start_date TEXT, 
	end_date TEXT, 
	due TEXT NOT NULL, 
	timezone TEXT NOT NULL, 
	state TEXT NOT NULL, 
	reason TEXT, 
	priority INTEGER NOT NULL, 
	only_subscriber TEXT, 
	ordering_key TEXT, 
	relay TEXT, 
	version INTEGER DEFAULT 0 NOT NULL, 
	next_read_at TEXT, 
	fencing_token INTEGER DEFAULT 0 NOT NULL, 
	failure_count INTEGER DEFAULT 0 NOT NULL, 
	released BOOLEAN DEFAULT 0 NOT NULL, 
	superseded BOOLEAN DEFAULT 0 NOT NULL, 
	frozen_at TEXT, 
	done_at TEXT, 
	retention_stage_started INTEGER DEFAULT 0 NOT NULL, 
	retention_stage_completed INTEGER DEFAULT 0 NOT NULL, 
	read_seconds DOUBLE, 
	row_count BIGINT DEFAULT 0 NOT NULL, 
	retry_count BIGINT DEFAULT 0 NOT NULL, 
	audience INTEGER DEFAULT 0 NOT NULL, 
	queued INTEGER DEFAULT 0 NOT NULL, 
	sent INTEGER DEFAULT 0 NOT NULL, 
	delivered INTEGER DEFAULT 0 NOT NULL, 
	bounced INTEGER DEFAULT 0 NOT NULL, 
	unknown INTEGER DEFAULT 0 NOT NULL, 
	rejected INTEGER DEFAULT 0 NOT NULL, 
	failed INTEGER DEFAULT 0 NOT NULL, 
	cancelled INTEGER DEFAULT 0 NOT NULL, 
	skipped INTEGER DEFAULT 0 NOT NULL, is_reread BOOLEAN DEFAULT 0 NOT NULL, restriction INTEGER DEFAULT 0 NOT NULL, mismatched_subscriber_count INTEGER DEFAULT 0 NOT NULL, late_subscriber_count INTEGER DEFAULT 0 NOT NULL, late_check_at TEXT, extra_delivery_count INTEGER DEFAULT 0 NOT NULL, has_destinations BOOLEAN DEFAULT 0 NOT NULL, frequency TEXT DEFAULT '' NOT NULL, unselected_count INTEGER DEFAULT 0 NOT NULL, last_send_at TEXT, 
	CONSTRAINT runs_frozen_before_sending_ck CHECK (frozen_at IS NOT NULL OR state NOT IN ('sending', 'done')), 
	CONSTRAINT runs_frozen_once_ck CHECK (frozen_at IS NULL OR next_read_at IS NULL), 
	CONSTRAINT runs_counts_add_up_ck CHECK (queued + sent + delivered + bounced + unknown + rejected + failed + cancelled + skipped = audience), 
	CONSTRAINT runs_report_tenant_period_edition_uq UNIQUE (report, tenant, period, edition)
);
INSERT INTO "runs" VALUES(1,'shipments','acme','2025-11-03',1,'2025-11-03 00:00:00.000','2025-11-04 00:00:00.000','2025-11-03','2025-11-04','2025-11-04 07:00:00.000','UTC','done',NULL,2,NULL,NULL,'default',3,NULL,2,0,0,0,'2027-01-08 17:15:20.090','2027-01-08 17:15:20.456',0,0,0.22041262000129791,3,0,3,0,1,0,0,1,1,0,0,0,0,0,0,0,'2027-01-08 17:30:20.090',0,0,'',0,NULL);
INSERT INTO "runs" VALUES(2,'shipments','acme','2025-11-04',1,'2025-11-04 00:00:00.000','2025-11-05 00:00:00.000','2025-11-04','2025-11-05','2025-11-05 07:00:00.000','UTC','sending',NULL,2,NULL,NULL,'default',2,NULL,2,0,0,0,'2027-01-08 17:15:20.691',NULL,0,0,0.018239820001326734,3,0,3,3,0,0,0,0,0,0,0,0,0,0,0,0,'2027-01-08 17:30:20.691',0,0,'',0,NULL);
CREATE TABLE send_times (
	first_id INTEGER NOT NULL, 
	last_id BIGINT NOT NULL, 
	send_at TEXT NOT NULL, 
	timezone TEXT NOT NULL, 
	CONSTRAINT send_times_pk PRIMARY KEY (first_id)
);
CREATE TABLE sessions (
	digest BLOB NOT NULL, 
	name TEXT NOT NULL, 
	expires_at TEXT NOT NULL, 
	token_digest BLOB, 
	issuer TEXT, 
	subject TEXT, 
	group_names TEXT, 
	selected_role TEXT, 
	CONSTRAINT sessions_pk PRIMARY KEY (digest)
);
CREATE TABLE subscriber_choices (
	tenant TEXT NOT NULL, 
	report TEXT NOT NULL, 
	subscriber TEXT NOT NULL, 
	setting TEXT NOT NULL, 
	value TEXT NOT NULL, 
	source_value TEXT, 
	chosen_at TEXT NOT NULL, 
	chosen_by TEXT NOT NULL, 
	CONSTRAINT subscriber_choices_pk PRIMARY KEY (tenant, report, subscriber, setting)
);
CREATE TABLE subscriber_requests (
	subject_hash TEXT NOT NULL, 
	requested_at TEXT NOT NULL
);
CREATE TABLE suppressions (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	started_at TEXT NOT NULL, 
	lifted_at TEXT, 
	subject_hash TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	category TEXT NOT NULL, 
	report TEXT, 
	subscriber TEXT, 
	address TEXT, 
	source TEXT NOT NULL, 
	reason TEXT, ends_at TEXT, 
	CONSTRAINT suppressions_whom_tenant_ground_uq UNIQUE (subject_hash, tenant, category)
);
INSERT INTO "suppressions" VALUES(1,'2027-01-08 17:15:20.819',NULL,'bc6976e4c4ef31b3922e4e0d528a5752','','manual',NULL,NULL,'s2@acme.test','operator@host',NULL,NULL);
CREATE TABLE templates (
	version TEXT NOT NULL, 
	files TEXT NOT NULL, 
	CONSTRAINT templates_pk PRIMARY KEY (version)
);
INSERT INTO "templates" VALUES('c69f5f09233a','{"subject":"Shipments for {{ period.label }}","body.html":"<p>Hello {{ subscriber.name }}</p>{% for row in data.shipments %}<p>{{ row.item }}</p>{% endfor %}","body.txt":"Hello {{ subscriber.name }}:{% for row in data.shipments %} [{{ row.item }}]{% endfor %}","phrases.json":"{\"en\": {\"total\": \"Total\", \"others\": \"Others\", \"more_rows\": \"Showing {shown} of {count} rows. All of them are in the accompanying file.\", \"all_rows\": \"all rows\", \"nothing\": \"There is nothing to report for this period.\", \"late\": \"Reported late, from earlier periods\", \"correction\": \"Correction\", \"corrected\": \"This report replaces any that you had for the same period.\", \"sent_to\": \"Sent to\", \"unsubscribe\": \"Unsubscribe\", \"subtotal\": \"Subtotal\", \"previous\": \"Previous\", \"change_from\": \"from {value}\", \"unchanged\": \"No change\", \"percentage_points\": \"{value} pp\", \"manage\": \"Your reports and settings\", \"manage_or_unsubscribe\": \"Change settings or unsubscribe\", \"download_files\": \"Download your files\", \"download_until\": \"The links work until {date}.\"}, \"de\": {\"total\": \"Summe\", \"others\": \"Weitere\", \"more_rows\": \"{shown} von {count} Zeilen. Alle stehen in der zugeh\\u00f6rigen Datei.\", \"all_rows\": \"alle Zeilen\", \"nothing\": \"F\\u00fcr diesen Zeitraum gibt es nichts zu berichten.\", \"late\": \"Nachtr\\u00e4ge aus fr\\u00fcheren Zeitr\\u00e4umen\", \"correction\": \"Korrektur\", \"corrected\": \"Dieser Bericht ersetzt fr\\u00fchere Berichte f\\u00fcr denselben Zeitraum.\", \"sent_to\": \"Gesendet an\", \"unsubscribe\": \"Abbestellen\", \"subtotal\": \"Zwischensumme\", \"previous\": \"Zuvor\", \"change_from\": \"gg\\u00fc. {value}\", \"unchanged\": \"Unver\\u00e4ndert\", \"percentage_points\": \"{value} Pp.\", \"manage\": \"Ihre Berichte und Einstellungen\", \"manage_or_unsubscribe\": \"Einstellungen \\u00e4ndern oder abbestellen\", \"download_files\": \"Ihre Dateien herunterladen\", \"download_until\": \"Die Links gelten bis {date}.\"}, \"es\": {\"total\": \"Total\", \"others\": \"Otros\", \"more_rows\": \"Se muestran {shown} de {count} filas. Todas est\\u00e1n en el archivo correspondiente.\", \"all_rows\": \"todas las filas\", \"nothing\": \"No hay nada que informar en este periodo.\", \"late\": \"Registros tard\\u00edos de periodos anteriores\", \"correction\": \"Correcci\\u00f3n\", \"corrected\": \"Este informe sustituye a los anteriores del mismo periodo.\", \"sent_to\": \"Enviado a\", \"unsubscribe\": \"Darse de baja\", \"subtotal\": \"Subtotal\", \"previous\": \"Anterior\", \"change_from\": \"frente a {value}\", \"unchanged\": \"Sin cambios\", \"percentage_points\": \"{value} p. p.\", \"manage\": \"Sus informes y ajustes\", \"manage_or_unsubscribe\": \"Cambiar ajustes o darse de baja\", \"download_files\": \"Descargar sus archivos\", \"download_until\": \"Los enlaces son v\\u00e1lidos hasta el {date}.\"}, \"fr\": {\"total\": \"Total\", \"others\": \"Autres\", \"more_rows\": \"{shown} lignes sur {count}. Toutes figurent dans le fichier associ\\u00e9.\", \"all_rows\": \"toutes les lignes\", \"nothing\": \"Rien \\u00e0 signaler pour cette p\\u00e9riode.\", \"late\": \"Ajouts tardifs des p\\u00e9riodes pr\\u00e9c\\u00e9dentes\", \"correction\": \"Rectificatif\", \"corrected\": \"Ce rapport remplace les pr\\u00e9c\\u00e9dents pour la m\\u00eame p\\u00e9riode.\", \"sent_to\": \"Envoy\\u00e9 \\u00e0\", \"unsubscribe\": \"Se d\\u00e9sabonner\", \"subtotal\": \"Sous-total\", \"previous\": \"Pr\\u00e9c\\u00e9dent\", \"change_from\": \"contre {value}\", \"unchanged\": \"Inchang\\u00e9\", \"percentage_points\": \"{value} pt\", \"manage\": \"Vos rapports et r\\u00e9glages\", \"manage_or_unsubscribe\": \"Modifier les r\\u00e9glages ou se d\\u00e9sabonner\", \"download_files\": \"T\\u00e9l\\u00e9charger vos fichiers\", \"download_until\": \"Les liens sont valables jusqu''au {date}.\"}, \"ja\": {\"total\": \"\\u5408\\u8a08\", \"others\": \"\\u305d\\u306e\\u4ed6\", \"more_rows\": \"\\u5168{count}\\u4ef6\\u306e\\u3046\\u3061{shown}\\u4ef6\\u3092\\u8868\\u793a\\u3057\\u3066\\u3044\\u307e\\u3059\\u3002\\u5168\\u4ef6\\u306f\\u5225\\u30d5\\u30a1\\u30a4\\u30eb\\u3092\\u3054\\u89a7\\u304f\\u3060\\u3055\\u3044\\u3002\", \"all_rows\": \"\\u5168\\u4ef6\", \"nothing\": \"\\u3053\\u306e\\u671f\\u9593\\u306e\\u5831\\u544a\\u306f\\u3042\\u308a\\u307e\\u305b\\u3093\\u3002\", \"late\": \"\\u4ee5\\u524d\\u306e\\u671f\\u9593\\u306e\\u8ffd\\u52a0\\u5206\", \"correction\": \"\\u8a02\\u6b63\", \"corrected\": \"\\u3053\\u306e\\u30ec\\u30dd\\u30fc\\u30c8\\u306f\\u3001\\u540c\\u3058\\u671f\\u9593\\u306e\\u4ee5\\u524d\\u306e\\u30ec\\u30dd\\u30fc\\u30c8\\u306b\\u4ee3\\u308f\\u308b\\u3082\\u306e\\u3067\\u3059\\u3002\", \"sent_to\": \"\\u9001\\u4fe1\\u5148\", \"unsubscribe\": \"\\u914d\\u4fe1\\u505c\\u6b62\", \"subtotal\": \"\\u5c0f\\u8a08\", \"previous\": \"\\u524d\\u56de\", \"change_from\": \"\\u524d\\u56de {value}\", \"unchanged\": \"\\u5909\\u5316\\u306a\\u3057\", \"percentage_points\": \"{value}\\u30dd\\u30a4\\u30f3\\u30c8\", \"manage\": \"\\u30ec\\u30dd\\u30fc\\u30c8\\u3068\\u8a2d\\u5b9a\", \"manage_or_unsubscribe\": \"\\u8a2d\\u5b9a\\u306e\\u5909\\u66f4\\u30fb\\u914d\\u4fe1\\u505c\\u6b62\", \"download_files\": \"\\u30d5\\u30a1\\u30a4\\u30eb\\u3092\\u30c0\\u30a6\\u30f3\\u30ed\\u30fc\\u30c9\", \"download_until\": \"\\u30ea\\u30f3\\u30af\\u306e\\u6709\\u52b9\\u671f\\u9650\\u306f{date}\\u3067\\u3059\\u3002\"}, \"he\": {\"total\": \"\\u05e1\\u05d4\\u05f4\\u05db\", \"others\": \"\\u05d0\\u05d7\\u05e8\\u05d9\\u05dd\", \"more_rows\": \"\\u05de\\u05d5\\u05e6\\u05d2\\u05d5\\u05ea {shown} \\u05de\\u05ea\\u05d5\\u05da {count} \\u05e9\\u05d5\\u05e8\\u05d5\\u05ea. \\u05db\\u05d5\\u05dc\\u05df \\u05e0\\u05de\\u05e6\\u05d0\\u05d5\\u05ea \\u05d1\\u05e7\\u05d5\\u05d1\\u05e5 \\u05d4\\u05e0\\u05dc\\u05d5\\u05d5\\u05d4.\", \"all_rows\": \"\\u05db\\u05dc \\u05d4\\u05e9\\u05d5\\u05e8\\u05d5\\u05ea\", \"nothing\": \"\\u05d0\\u05d9\\u05df \\u05de\\u05d4 \\u05dc\\u05d3\\u05d5\\u05d5\\u05d7 \\u05d1\\u05ea\\u05e7\\u05d5\\u05e4\\u05d4 \\u05d6\\u05d5.\", \"late\": \"\\u05d3\\u05d9\\u05d5\\u05d5\\u05d7\\u05d9\\u05dd \\u05de\\u05d0\\u05d5\\u05d7\\u05e8\\u05d9\\u05dd \\u05de\\u05ea\\u05e7\\u05d5\\u05e4\\u05d5\\u05ea \\u05e7\\u05d5\\u05d3\\u05de\\u05d5\\u05ea\", \"correction\": \"\\u05ea\\u05d9\\u05e7\\u05d5\\u05df\", \"corrected\": \"\\u05d3\\u05d5\\u05d7 \\u05d6\\u05d4 \\u05de\\u05d7\\u05dc\\u05d9\\u05e3 \\u05db\\u05dc \\u05d3\\u05d5\\u05d7 \\u05e7\\u05d5\\u05d3\\u05dd \\u05dc\\u05d0\\u05d5\\u05ea\\u05d4 \\u05ea\\u05e7\\u05d5\\u05e4\\u05d4.\", \"sent_to\": \"\\u05e0\\u05e9\\u05dc\\u05d7 \\u05d0\\u05dc\", \"unsubscribe\": \"\\u05d4\\u05e1\\u05e8\\u05d4 \\u05de\\u05e8\\u05e9\\u05d9\\u05de\\u05ea \\u05d4\\u05ea\\u05e4\\u05d5\\u05e6\\u05d4\", \"subtotal\": \"\\u05e1\\u05d9\\u05db\\u05d5\\u05dd \\u05d1\\u05d9\\u05e0\\u05d9\\u05d9\\u05dd\", \"previous\": \"\\u05e7\\u05d5\\u05d3\\u05dd\", \"change_from\": \"\\u05dc\\u05e2\\u05d5\\u05de\\u05ea {value}\", \"unchanged\": \"\\u05dc\\u05dc\\u05d0 \\u05e9\\u05d9\\u05e0\\u05d5\\u05d9\", \"percentage_points\": \"{value} \\u05e0\\u05e7\\u05d5\\u05d3\\u05d5\\u05ea \\u05d0\\u05d7\\u05d5\\u05d6\", \"manage\": \"\\u05d4\\u05d3\\u05d5\\u05d7\\u05d5\\u05ea \\u05d5\\u05d4\\u05d4\\u05d2\\u05d3\\u05e8\\u05d5\\u05ea \\u05e9\\u05dc\\u05da\", \"manage_or_unsubscribe\": \"\\u05e9\\u05d9\\u05e0\\u05d5\\u05d9 \\u05d4\\u05d2\\u05d3\\u05e8\\u05d5\\u05ea \\u05d0\\u05d5 \\u05d4\\u05e1\\u05e8\\u05d4 \\u05de\\u05e8\\u05e9\\u05d9\\u05de\\u05ea \\u05d4\\u05ea\\u05e4\\u05d5\\u05e6\\u05d4\", \"download_files\": \"\\u05d4\\u05d5\\u05e8\\u05d3\\u05ea \\u05d4\\u05e7\\u05d1\\u05e6\\u05d9\\u05dd\", \"download_until\": \"\\u05d4\\u05e7\\u05d9\\u05e9\\u05d5\\u05e8\\u05d9\\u05dd \\u05ea\\u05e7\\u05e4\\u05d9\\u05dd \\u05e2\\u05d3 {date}.\"}, \"ar\": {\"total\": \"\\u0627\\u0644\\u0625\\u062c\\u0645\\u0627\\u0644\\u064a\", \"others\": \"\\u0623\\u062e\\u0631\\u0649\", \"more_rows\": \"\\u0627\\u0644\\u0635\\u0641\\u0648\\u0641 \\u0627\\u0644\\u0645\\u0639\\u0631\\u0648\\u0636\\u0629: {shown} \\u0645\\u0646 {count}. \\u062c\\u0645\\u064a\\u0639\\u0647\\u0627 \\u0641\\u064a \\u0627\\u0644\\u0645\\u0644\\u0641 \\u0627\\u0644\\u0645\\u0635\\u0627\\u062d\\u0628.\", \"all_rows\": \"\\u0643\\u0644 \\u0627\\u0644\\u0635\\u0641\\u0648\\u0641\", \"nothing\": \"\\u0644\\u0627 \\u062a\\u0648\\u062c\\u062f \\u0628\\u064a\\u0627\\u0646\\u0627\\u062a \\u0644\\u0647\\u0630\\u0647 \\u0627\\u0644\\u0641\\u062a\\u0631\\u0629.\", \"late\": \"\\u0628\\u064a\\u0627\\u0646\\u0627\\u062a \\u0645\\u062a\\u0623\\u062e\\u0631\\u0629 \\u0645\\u0646 \\u0641\\u062a\\u0631\\u0627\\u062a \\u0633\\u0627\\u0628\\u0642\\u0629\", \"correction\": \"\\u062a\\u0635\\u062d\\u064a\\u062d\", \"corrected\": \"\\u064a\\u062d\\u0644 \\u0647\\u0630\\u0627 \\u0627\\u0644\\u062a\\u0642\\u0631\\u064a\\u0631 \\u0645\\u062d\\u0644 \\u0623\\u064a \\u062a\\u0642\\u0631\\u064a\\u0631 \\u0633\\u0627\\u0628\\u0642 \\u0639\\u0646 \\u0627\\u0644\\u0641\\u062a\\u0631\\u0629 \\u0646\\u0641\\u0633\\u0647\\u0627.\", \"sent_to\": \"\\u0623\\u064f\\u0631\\u0633\\u0644 \\u0625\\u0644\\u0649\", \"unsubscribe\": \"\\u0625\\u0644\\u063a\\u0627\\u0621 \\u0627\\u0644\\u0627\\u0634\\u062a\\u0631\\u0627\\u0643\", \"subtotal\": \"\\u0627\\u0644\\u0645\\u062c\\u0645\\u0648\\u0639 \\u0627\\u0644\\u0641\\u0631\\u0639\\u064a\", \"previous\": \"\\u0627\\u0644\\u0633\\u0627\\u0628\\u0642\", \"change_from\": \"\\u0645\\u0642\\u0627\\u0628\\u0644 {value}\", \"unchanged\": \"\\u062f\\u0648\\u0646 \\u062a\\u063a\\u064a\\u064a\\u0631\", \"percentage_points\": \"{value} \\u0646\\u0642\\u0637\\u0629 \\u0645\\u0626\\u0648\\u064a\\u0629\", \"manage\": \"\\u062a\\u0642\\u0627\\u0631\\u064a\\u0631\\u0643 \\u0648\\u0625\\u0639\\u062f\\u0627\\u062f\\u0627\\u062a\\u0643\", \"manage_or_unsubscribe\": \"\\u062a\\u063a\\u064a\\u064a\\u0631 \\u0627\\u0644\\u0625\\u0639\\u062f\\u0627\\u062f\\u0627\\u062a \\u0623\\u0648 \\u0625\\u0644\\u063a\\u0627\\u0621 \\u0627\\u0644\\u0627\\u0634\\u062a\\u0631\\u0627\\u0643\", \"download_files\": \"\\u062a\\u0646\\u0632\\u064a\\u0644 \\u0645\\u0644\\u0641\\u0627\\u062a\\u0643\", \"download_until\": \"\\u0627\\u0644\\u0631\\u0648\\u0627\\u0628\\u0637 \\u0635\\u0627\\u0644\\u062d\\u0629 \\u062d\\u062a\\u0649 {date}.\"}}"}');
CREATE TABLE tenants (
	id TEXT NOT NULL, 
	timezone TEXT NOT NULL, 
	fields BLOB NOT NULL, 
	CONSTRAINT tenants_pk PRIMARY KEY (id)
);
CREATE TABLE tokens (
	name TEXT NOT NULL, 
	digest BLOB NOT NULL, 
	role TEXT NOT NULL, 
	tenants TEXT, 
	created_at TEXT NOT NULL, 
	expires_at TEXT, 
	revoked_at TEXT, 
	CONSTRAINT tokens_pk PRIMARY KEY (name), 
	CONSTRAINT tokens_digest_uq UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('ana',X'9E275095F246E2ED08E0921153565A8B43A92782E8865D19FB2FF6808E1B49D3','support',NULL,'2027-01-08 17:15:20.961',NULL,NULL);
CREATE TABLE unconfirmed_counters (
	id TEXT NOT NULL, 
	CONSTRAINT unconfirmed_counters_pk PRIMARY KEY (id)
);
INSERT INTO "unconfirmed_counters" VALUES('01a2f64c39b376269acf896fc01632b0');
CREATE TABLE workers (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name TEXT NOT NULL, 
	started_at TEXT NOT NULL, 
	lease_until TEXT NOT NULL
, confirmed_origin TEXT);
CREATE INDEX deliveries_address_hash_ix ON deliveries (address_hash);
CREATE INDEX deliveries_subscriber_hash_ix ON deliveries (subscriber_hash);
CREATE INDEX event_runs_run_id_ix ON event_runs (run_id);
CREATE INDEX events_unrouted_ix ON events (id) WHERE listener_count IS NULL;
CREATE INDEX events_with_payload_ix ON events (created_at) WHERE payload IS NOT NULL;
CREATE INDEX evidence_delivery_id_ix ON evidence (delivery_id);
CREATE INDEX evidence_unmatched_ix ON evidence (received_at) WHERE delivery_id IS NULL;
CREATE INDEX evidence_waiting_ix ON evidence (delivery_id) WHERE attempt IS NULL AND delivery_id IS NOT NULL;
CREATE INDEX former_addresses_address_hash_ix ON former_addresses (address_hash);
CREATE INDEX history_of_run_ix ON history (run_id) WHERE delivery_id IS NULL;
CREATE INDEX queue_deferred_ix ON queue (not_before) WHERE not_before IS NOT NULL;
CREATE INDEX queue_ready_ix ON queue (relay, priority, virtual_time, id) WHERE not_before IS NULL;
CREATE INDEX queue_run_id_ix ON queue (run_id);
CREATE INDEX runs_due_ix ON runs (due);
CREATE INDEX runs_frozen_at_ix ON runs (frozen_at);
CREATE INDEX runs_period_ix ON runs (period);
CREATE INDEX runs_report_due_ix ON runs (report, due);
CREATE INDEX runs_report_tenant_end_ix ON runs (report, tenant, "end");
CREATE INDEX runs_start_date_ix ON runs (start_date);
CREATE INDEX runs_tenant_due_ix ON runs (tenant, due);
CREATE INDEX runs_unread_ix ON runs (priority, next_read_at) WHERE next_read_at IS NOT NULL;
CREATE INDEX suppressions_subscriber_ix ON suppressions (subscriber) WHERE subscriber IS NOT NULL;
CREATE INDEX suppressions_subscribers_address_ix ON suppressions (address) WHERE subscriber IS NOT NULL;
CREATE INDEX suppressions_tenant_id_ix ON suppressions (tenant, id);
CREATE VIEW report_runs AS 
        SELECT r.report, r.tenant, r.period, r.edition, r.start AS period_start, r."end" AS period_end, r.due, r.state, r.reason, r.frozen_at,
               r.done_at, r.audience, r.queued, r.sent, r.delivered, r.bounced, r.unknown, r.rejected, r.failed,
               r.cancelled, r.skipped
          FROM runs r;
CREATE VIEW report_deliveries AS 
        SELECT lower(hex(d.key)) AS key, r.report, r.tenant, r.period, r.edition, d.copy, d.subscriber, d.address,
               CASE WHEN c.delivery_id IS NULL THEN d.state ELSE 'sending' END AS state,
               d.cause, d.reason, d.attempts, d.version
          FROM deliveries d
          JOIN runs r ON r.id = d.id / 100000000 AND r.frozen_at IS NOT NULL
          LEFT JOIN claims c ON c.delivery_id = d.id;
CREATE VIEW report_attempts AS 
        SELECT lower(hex(d.key)) AS key, r.report, r.tenant, r.period, r.edition, h.attempt, h.occurred_at AS at, h.state, h.reason AS reply, h.address, h.relay,
               h.template, h.date_header AS dated, h.body_hash
          FROM history h
          JOIN deliveries d ON d.id = h.delivery_id
          JOIN runs r ON r.id = h.run_id
         WHERE h.attempt IS NOT NULL;
CREATE INDEX claims_worker_id_batch_number_ix ON claims (worker_id, batch_number);
CREATE INDEX events_without_listeners_ix ON events (created_at) WHERE listener_count = 0;
CREATE INDEX history_transaction_id_position_ix ON history (transaction_id, position);
CREATE INDEX queue_tenant_priority_virtual_time_ix ON queue (tenant, priority, virtual_time);
CREATE INDEX runs_retention_stage_completed_frozen_at_ix ON runs (retention_stage_completed, frozen_at);
CREATE INDEX runs_without_audience_ix ON runs (due) WHERE (state = 'done' AND audience = rejected AND edition = 1 AND start IS NOT NULL);
CREATE INDEX runs_open_ordering_key_ix ON runs (tenant, ordering_key) WHERE (ordering_key IS NOT NULL AND (queued > 0 OR next_read_at IS NOT NULL));
CREATE INDEX rate_limit_usage_relay_occurred_at_ix ON "rate_limit_usage" (relay, occurred_at);
CREATE INDEX idempotency_keys_created_at_ix ON "idempotency_keys" (created_at);
CREATE INDEX runs_unsettled_ix ON runs (due) WHERE (state NOT IN ('done', 'cancelled') OR queued > 0 OR unknown > 0 OR failed > 0 OR only_subscriber IS NOT NULL);
CREATE INDEX runs_current_reread_ix ON runs (due) WHERE (is_reread AND NOT superseded);
CREATE INDEX runs_restricted_ix ON runs (restriction, frozen_at) WHERE (restriction > 0);
CREATE INDEX runs_incomplete_ix ON runs (due) WHERE ((late_subscriber_count > 0 OR mismatched_subscriber_count > 0) AND NOT superseded AND retention_stage_started = 0);
CREATE INDEX runs_late_check_ix ON runs (late_check_at) WHERE late_check_at IS NOT NULL;
CREATE INDEX directory_entries_delivery_id_ix ON directory_entries (delivery_id);
CREATE INDEX directory_terms_tenant_term_ix ON directory_terms (tenant, term);
CREATE VIEW report_recipients AS SELECT lower(hex(key)) AS key, CASE substr(route, 1, 2) WHEN 'to' THEN 'to' WHEN 'cc' THEN 'cc' WHEN 'bc' THEN 'bcc' END AS role, CASE substr(route, 1, 12) WHEN 'destination:' THEN substr(route, 13) END AS destination FROM deliveries WHERE route IS NOT NULL;
CREATE INDEX history_provider_message_id_ix ON history (provider_message_id_hash) WHERE provider_message_id_hash IS NOT NULL;
CREATE INDEX audit_targets_tenant_entry_id_ix ON audit_targets (tenant, entry_id);
CREATE INDEX audit_targets_key_ix ON audit_targets ("key");
CREATE INDEX subscriber_requests_subject_hash_ix ON subscriber_requests (subject_hash);
CREATE INDEX subscriber_requests_requested_at_ix ON subscriber_requests (requested_at);
CREATE INDEX cursors_next_due_ix ON cursors (next_due);
CREATE INDEX frequency_spans_recorded_at_ix ON frequency_spans (recorded_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('audit_log',4);
INSERT INTO "sqlite_sequence" VALUES('runs',2);
INSERT INTO "sqlite_sequence" VALUES('history',10);
INSERT INTO "sqlite_sequence" VALUES('workers',1);
INSERT INTO "sqlite_sequence" VALUES('suppressions',1);
INSERT INTO "sqlite_sequence" VALUES('events',1);
COMMIT;
