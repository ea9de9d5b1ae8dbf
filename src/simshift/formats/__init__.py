"""Reads files and turns them into declarations."""
