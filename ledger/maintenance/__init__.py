"""Ledger maintenance: retention, erasure, recovery after a restore, and transfer to PostgreSQL."""
