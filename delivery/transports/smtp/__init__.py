"""The SMTP transport. No reply code leaves this package."""
