"""Parsing of a rendered HTML document into elements."""
