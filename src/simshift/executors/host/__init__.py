"""The executors that compute with NumPy, on the host (the CPU)."""
