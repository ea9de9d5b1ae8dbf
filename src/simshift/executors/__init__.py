"""Executors run a plan and hold its state. Only they know the order of a reset and of a step."""
