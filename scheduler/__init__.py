"""Scheduling: computes periods, creates runs for due periods and events, and expands runs into deliveries."""
