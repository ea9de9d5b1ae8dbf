"""Robustness studies: frozen policies under conditions that a grid lists or a search picks."""
