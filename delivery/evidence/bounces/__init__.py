"""Parsers for bounces and complaints that arrive by mail."""
