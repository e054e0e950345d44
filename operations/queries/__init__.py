"""Read-only queries about deliveries, runs and periods."""
