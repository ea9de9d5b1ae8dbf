"""Gymnasium wrappers and vector environments with shifts, and the functions that build them."""
