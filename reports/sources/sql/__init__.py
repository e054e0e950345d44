"""SQL databases as a data source."""
