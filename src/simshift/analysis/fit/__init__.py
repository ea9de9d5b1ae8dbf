"""Compares a model with the logs of a real machine, and fits its parameters and their ranges to them."""
