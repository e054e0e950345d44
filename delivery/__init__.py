"""Sending: the worker, its policies, the message, the transports, and the evidence that comes back."""
