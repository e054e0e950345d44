"""Administrative records: the audit log, tokens, idempotency keys, health state and statistics."""
