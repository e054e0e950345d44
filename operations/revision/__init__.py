"""Corrections: reading a period again, and sending its next edition to the subscribers who need it."""
