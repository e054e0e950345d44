"""Errors, addresses, time zones and text helpers. This package imports nothing else of the project."""
