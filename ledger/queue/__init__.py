"""The send queue: ranges, claims, worker leases, rate limits, outages and pauses."""
