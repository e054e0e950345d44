"""The `Transport` interface, its registry and its implementations."""
