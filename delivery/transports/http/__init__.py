"""The transports that hand over a message in one HTTP request: mail APIs, chat services and webhooks."""
