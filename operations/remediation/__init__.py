"""Operator actions on existing runs and deliveries: pause, cancel, release, resolve, resend and revise."""
