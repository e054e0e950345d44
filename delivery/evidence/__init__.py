"""Parsers that turn bounces, relay logs and webhook requests into `ledger.models.EvidenceRecord`s."""
