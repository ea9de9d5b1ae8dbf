"""Gymnasium: the wrapper, the vector environment and the batched tasks."""
