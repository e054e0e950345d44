"""Runs: their rows, scheduling cursors, read leases, frozen content and cancellation."""
