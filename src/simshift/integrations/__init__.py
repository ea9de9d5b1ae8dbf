"""Connections to training libraries. No module here imports another."""
