"""Attachments: the `AttachmentWriter` interface, its registry, and a writer for each format."""
