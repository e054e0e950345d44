"""Decisions about retries, send rates and outages, with no I/O."""
