"""PhysX, through SAPIEN on the CPU."""
