"""Incoming events, their routing to runs, and the outgoing status feed."""
