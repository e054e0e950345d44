"""The worker, which claims deliveries, renders them, sends them and records their outcomes."""
