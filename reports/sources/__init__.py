"""Data sources: the `DataSource` interface, its registry and its implementations."""
