"""The fault harness: real processes under random faults, verified against the SMTP server's message log."""
