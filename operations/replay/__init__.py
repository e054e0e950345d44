"""Replay: planning and queueing a past period's mail for the subscribers who have not received it."""
