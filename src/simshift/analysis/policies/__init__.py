"""Loads users' policies from several formats, and calls them on many worlds."""
