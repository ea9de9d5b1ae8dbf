"""An adapter to copy for your own simulator. Only `TABLE` knows anything about the simulator.

This one is for an object with `physics.gravity_z`, `physics.dt` and `robot.joints`, each joint with `name`,
`torque_limit`, `damping`, `static_friction` and `link_mass`. If simshift's vocabulary has a name for your
parameter, use that name. Existing shift files then work, and simshift checks that values are physically valid.
"""

from typing import Any

from simshift.adapters.table import Row, TableAdapter

__all__ = ["TemplateDynamicsAdapter"]


def joints(sim: Any) -> dict[str, Any]:
    """Return the joints by name. This runs at each call, because a simulator may rebuild its entities at reset."""
    return {joint.name: joint for joint in sim.robot.joints}


# Each row has a getter and a setter. If the parameter is not global, it also has a function that finds the entities.
TABLE = {
    "gravity": Row(lambda sim: sim.physics.gravity_z, lambda sim, value: setattr(sim.physics, "gravity_z", value)),
    "timestep": Row(lambda sim: sim.physics.dt, lambda sim, value: setattr(sim.physics, "dt", value)),
    # `Row.attribute` makes the getter and the setter of a plain attribute.
    "actuator_gear": Row.attribute("torque_limit", joints),
    "dof_damping": Row.attribute("damping", joints),
    "dof_frictionloss": Row.attribute("static_friction", joints),
    "body_mass": Row.attribute("link_mass", joints),
}


class TemplateDynamicsAdapter(TableAdapter):
    """Six parameters. `index` is a joint's position or name, a glob, `"all"` or a list of them."""

    def __init__(self, sim: Any) -> None:
        super().__init__(sim, TABLE)
