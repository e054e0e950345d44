"""Retention, erasure of personal data, and recovery of a restored ledger."""
