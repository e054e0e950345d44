"""The settings of `reportfan.toml` and their environment variables."""
