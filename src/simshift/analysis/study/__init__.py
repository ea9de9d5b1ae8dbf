"""Robustness studies. They score frozen policies under conditions that come from a grid or from a search."""
