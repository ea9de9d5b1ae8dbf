"""Decides what shifts do: it checks them, plans them and computes their values. It changes no simulator."""
