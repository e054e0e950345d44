"""Use cases for evidence: ingestion, webhooks, the suppression list and unsubscribes."""
