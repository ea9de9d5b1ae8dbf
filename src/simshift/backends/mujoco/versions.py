"""The parts of MuJoCo that differ between its versions. No other module imports `mujoco.batch`."""

import mujoco
from mujoco.batch import DATA_FIELDS, MODEL_FIELDS, Batch, SimulationError

__all__ = ["DATA_FIELDS", "MODEL_FIELDS", "NEEDS_SET_CONST", "Batch", "SimulationError"]

# The fields from which `mj_setConst` derives constants. The documentation of `mujoco.batch` points to this list.
NEEDS_SET_CONST = frozenset(mujoco.MjModel._setconst_inputs)
