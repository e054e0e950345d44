"""Keeps the days and times of an SQL query in the tenant's zone, or refuses the query."""
