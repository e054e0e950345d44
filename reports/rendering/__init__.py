"""Rendering of one mail from frozen rows and templates."""
