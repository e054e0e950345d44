"""Immutable values that reading, rendering and delivery share, and their stored formats."""
