"""The web console: its HTML pages and its JSON API."""
