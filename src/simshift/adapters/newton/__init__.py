"""The adapter for Newton's solvers."""
