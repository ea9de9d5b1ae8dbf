"""Turns declarations into values for each world. Every mode is written once, over a world axis."""
