"""Database access: connections, dialects, SQL types, the schema version and restore detection."""
