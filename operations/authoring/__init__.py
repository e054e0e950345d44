"""Tools for report authors: previews, dry runs and project checks."""
