"""Deliveries: queries, state transitions and copies."""
