"""Period arithmetic: pure functions of a schedule and a time zone."""
