-- The least that reportfan needs. Run it once in the ledger's database; then give both roles a password.
-- It takes a superuser, or an administrator with CREATEROLE and the CREATE privilege on the database.

-- For `reportfan migrate` and `move`. It owns the schema, and nothing else.
CREATE ROLE reportfan_owner LOGIN;
GRANT reportfan_owner TO CURRENT_USER;  -- only a member may create a schema or default privileges for a role
CREATE SCHEMA reportfan AUTHORIZATION reportfan_owner;

-- For the service and every other command. It cannot create, alter, drop or truncate anything.
CREATE ROLE reportfan_service LOGIN;
SET ROLE reportfan_owner;  -- the administrator may be NOINHERIT
GRANT USAGE ON SCHEMA reportfan TO reportfan_service;
ALTER DEFAULT PRIVILEGES IN SCHEMA reportfan
    GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO reportfan_service;
ALTER DEFAULT PRIVILEGES IN SCHEMA reportfan
    GRANT USAGE, SELECT, UPDATE ON SEQUENCES TO reportfan_service;  -- `recover` moves them on
RESET ROLE;
