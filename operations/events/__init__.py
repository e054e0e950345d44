"""Emitting, listing and cancelling events, and reading the status feed."""
