"""Stored evidence about sent mail, and the suppression list that it feeds."""
