"""The backend for an `MjModel` and for a `mujoco.batch.Batch`."""
