"""The arrangement of a document's elements on pages."""
