"""Calls that change nothing: look-ups, pages, counts and statistics."""
