"""Performance benchmarks and the fault harness. Neither is part of the distributed package."""
