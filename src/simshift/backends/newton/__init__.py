"""The backend for Newton's solvers."""
