"""Reads the files in which a robot's motion is logged, and the mapping that says what their columns mean."""
