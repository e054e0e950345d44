"""One adapter for each SQL dialect: its driver options, isolation, session time zone, timeout and streaming."""
