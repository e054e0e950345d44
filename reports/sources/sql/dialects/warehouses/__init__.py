"""Adapters for the warehouses and commercial databases, whose drivers are installed separately."""
