"""The MuJoCo adapter, for an `MjModel` and for a `mujoco.batch.Batch`."""
