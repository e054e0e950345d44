"""Corrections: comparing the mails of two editions, to find whose content has changed."""
