"""Webhook parsers: a base class, a registry, and one module for each provider."""
