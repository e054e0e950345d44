"""A seeded simulation of months of operation, with faults of configuration between the passes."""
