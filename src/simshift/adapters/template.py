"""An adapter to copy for your own simulator. Only `TABLE` knows anything about the simulator.

This one is for an object with `physics.gravity_z`, `physics.dt` and `robot.joints`, each joint with `name`,
`torque_limit`, `damping`, `static_friction` and `link_mass`. Where a name of the vocabulary means the same
as your parameter, use it: shift files then carry over, and values are kept physical.
"""

from typing import Any

from simshift.adapters.table import Row, TableAdapter

__all__ = ["TemplateDynamicsAdapter"]


def joints(sim: Any) -> dict[str, Any]:
    """Find the entities anew at each call: a simulator may rebuild them at reset."""
    return {joint.name: joint for joint in sim.robot.joints}


# Each row: the getter, the setter, and for a parameter that is not global, its entities.
TABLE = {
    "gravity": Row(lambda sim: sim.physics.gravity_z, lambda sim, value: setattr(sim.physics, "gravity_z", value)),
    "timestep": Row(lambda sim: sim.physics.dt, lambda sim, value: setattr(sim.physics, "dt", value)),
    # The short way to write such a pair.
    "actuator_gear": Row.attribute("torque_limit", joints),
    "dof_damping": Row.attribute("damping", joints),
    "dof_frictionloss": Row.attribute("static_friction", joints),
    "body_mass": Row.attribute("link_mass", joints),
}


class TemplateDynamicsAdapter(TableAdapter):
    """Six parameters. `index` is a joint's position or name, a glob, `"all"` or a list of them."""

    def __init__(self, sim: Any) -> None:
        super().__init__(sim, TABLE)
