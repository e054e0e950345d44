"""Files as sources of datasets, subscribers and tenants."""
