"""The backend for PhysX, through SAPIEN."""
