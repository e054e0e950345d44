"""Authentication by token or session, and the tenant scoping of every operation."""
