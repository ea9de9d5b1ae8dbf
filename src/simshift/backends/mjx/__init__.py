"""MJX, the form of MuJoCo for JAX."""
