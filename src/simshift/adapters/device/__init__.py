"""What the adapters of simulators on Warp share: writes and disturbances as kernels under a mask of worlds."""
