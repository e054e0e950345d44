"""Expansion: reading a due run's data and freezing it into one delivery for each subscriber."""
