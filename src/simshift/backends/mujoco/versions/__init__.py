"""All that differs between MuJoCo's versions, from 3.3 on. Other modules neither test a version nor import its `batch`.

A feature is detected by trying it, and never by a version number.
"""

from simshift.backends.mujoco.versions.batches import (
    DATA_FIELDS,
    MODEL_FIELDS,
    Batch,
    CachingBatch,
    SimulationError,
    data_with_contacts,
    mention_slow_batch,
)
from simshift.backends.mujoco.versions.calls import (
    GENERAL_BODY_ADVICE,
    add_directional_light,
    compile_spec,
    copy_back,
    copy_data,
    elements,
    require_hull,
    state_inertials,
)
from simshift.backends.mujoco.versions.derived import (
    SET_CONST_INPUTS,
    SET_CONST_OUTPUTS,
    derived_welds,
    gap_widens_margin,
    refits_bounds,
    set_const,
)
from simshift.backends.mujoco.versions.force_batch import ForceBatch, add_plugin, register_plugin
from simshift.backends.mujoco.versions.names import bit, code, has, option, read

NEEDS_SET_CONST = frozenset(SET_CONST_INPUTS)

__all__ = [
    "DATA_FIELDS",
    "GENERAL_BODY_ADVICE",
    "MODEL_FIELDS",
    "NEEDS_SET_CONST",
    "SET_CONST_INPUTS",
    "SET_CONST_OUTPUTS",
    "Batch",
    "CachingBatch",
    "ForceBatch",
    "SimulationError",
    "add_directional_light",
    "add_plugin",
    "bit",
    "code",
    "compile_spec",
    "copy_back",
    "copy_data",
    "data_with_contacts",
    "derived_welds",
    "elements",
    "gap_widens_margin",
    "has",
    "mention_slow_batch",
    "option",
    "read",
    "refits_bounds",
    "register_plugin",
    "require_hull",
    "set_const",
    "state_inertials",
]
