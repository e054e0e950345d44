"""The use cases that the commands, pages and API share: lookup, replay, remediation, monitoring and the service."""
