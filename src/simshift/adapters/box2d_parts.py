"""The bodies of Gymnasium's Box2D tasks, and the values to write to them. Every reset rebuilds the bodies."""

from dataclasses import dataclass, field
from functools import cache
from types import MethodType
from typing import Any, NamedTuple

import Box2D
from gymnasium.envs.box2d import bipedal_walker, car_dynamics, car_racing, lunar_lander

from simshift.backends.private_code import Overrides, private_copy, privatize, stock_class

MODULE = "gymnasium.envs.box2d."
_OVERRIDES_ATTRIBUTE = "_simshift_wishes"


def bodies(task: Any) -> dict[str, Any]:
    """Return the task's moving bodies by name. There are none before its first reset."""
    if isinstance(task, lunar_lander.LunarLander):
        return dict(zip(("lander", "leg_0", "leg_1"), [task.lander, *task.legs], strict=False)) if task.lander else {}
    if isinstance(task, bipedal_walker.BipedalWalker):
        names = ("hull", "thigh_0", "shin_0", "thigh_1", "shin_1")
        return dict(zip(names, [task.hull, *task.legs], strict=False)) if task.hull else {}
    names = ("hull", "wheel_front_left", "wheel_front_right", "wheel_rear_left", "wheel_rear_right")
    return dict(zip(names, [task.car.hull, *task.car.wheels], strict=False)) if task.car else {}


def surfaces(task: Any) -> dict[str, list[Any]]:
    """Return the fixtures that have friction, by the name of the ground or of their body."""
    present, known = bodies(task), overrides_of(task)
    if not present:
        return {}
    # Listing the ground's 200 fixtures takes as long as several steps, and a reset reads them many times.
    first, size = next(iter(present.values())), len(getattr(task, "terrain", ()))
    if known.surfaces is None or known.surfaces[0] is not first or known.surfaces[1] != size:
        known.surfaces = first, size, _find_surfaces(task, {name: body.fixtures for name, body in present.items()})
    return known.surfaces[2]


def _find_surfaces(task: Any, moving: dict[str, list[Any]]) -> dict[str, list[Any]]:
    if isinstance(task, bipedal_walker.BipedalWalker):
        return {"ground": [fixture for body in task.terrain for fixture in body.fixtures], **moving}
    # The moon's first edge lies under the terrain, and has a friction of its own.
    return {"ground": task.moon.fixtures[1:], "bedrock": task.moon.fixtures[:1], **moving}


@cache
def sample_env(stock: type) -> Any:
    """Return an unshifted instance of a task, whose bodies have the nominal values."""
    task = stock()
    if stock is car_racing.CarRacing:
        task.car = car_dynamics.Car(task.world, 0.0, 0.0, 0.0)
    else:
        task.reset(seed=0)
    return task


class Weight(NamedTuple):
    """A body's mass, or its first fixture's density."""

    value: float
    is_mass: bool

    def factor_on(self, densities: list[float], mass: float) -> float:
        """Return the factor that scales a body with these densities and this mass to `value`."""
        return self.value / (mass if self.is_mass else densities[0])


@dataclass
class BodyOverrides:
    """The values that have been requested for one environment's bodies.

    Attributes:
        densities: By body, the value that sets the density of its fixtures, and so its inertia.
        masses: By body, the value that sets its mass. That mass may differ from the one that the density gives.
        built: The densities and the mass of each current body, as the task built it.
        surfaces: The last result of `surfaces`, after the first body and the size of the terrain that it belongs to.
    """

    densities: dict[str, Weight] = field(default_factory=dict)
    masses: dict[str, Weight] = field(default_factory=dict)
    frictions: dict[str, float] = field(default_factory=dict)
    car: dict[str, float] = field(default_factory=dict)
    built: dict[str, tuple[list[float], float]] = field(default_factory=dict)
    first_body: Any = None
    surfaces: tuple[Any, int, dict[str, list[Any]]] | None = None


def overrides_of(task: Any) -> BodyOverrides:
    """Return an environment's `BodyOverrides`."""
    return vars(task).setdefault(_OVERRIDES_ATTRIBUTE, BodyOverrides())


def own_code(task: Any) -> Overrides:
    """Give the task private copies of its constants. Shift new bodies before the step that its `reset` takes."""
    stock = stock_class(task, MODULE)
    assert stock is not None
    overrides = privatize(task, stock, ("step", "reset"))
    overrides.before["step"] = _before_step
    return overrides


def _before_step(task: Any) -> None:
    if next(iter(bodies(task).values()), None) is not overrides_of(task).first_body:
        grant(task)
    # The task draws these counters only in a reset during which the wind is on.
    for counter in ("wind_idx", "torque_idx") if getattr(task, "enable_wind", False) else ():
        if not hasattr(task, counter):
            setattr(task, counter, task.np_random.integers(-9999, 9999))


def grant(task: Any, only: str | None = None) -> None:
    """Write the requested values to the current bodies, if there are any. `only` names the one that has changed."""
    overrides, present = overrides_of(task), bodies(task)
    if not present:
        return
    if (first := next(iter(present.values()))) is not overrides.first_body:
        overrides.first_body, only = first, None
        overrides.built = {
            name: ([fixture.density for fixture in body.fixtures], body.mass) for name, body in present.items()
        }
    for name, mass in _narrowed(overrides.masses, only).items():
        built, density = overrides.built[name], overrides.densities.get(name)
        _set_mass(present[name], *built, density.factor_on(*built) if density else 1.0, mass.factor_on(*built))
    if isinstance(task, car_racing.CarRacing):
        _tune_car(task, overrides.car)
    elif overrides.frictions:
        fixtures = surfaces(task)
        for name, friction in _narrowed(overrides.frictions, only).items():
            for fixture in fixtures[name]:
                fixture.friction = friction
        # A contact keeps the friction that it began with.
        for contact in task.world.contacts:
            contact.ResetFriction()


def _narrowed(by_name: dict[str, Any], only: str | None) -> dict[str, Any]:
    return {name: own for name, own in by_name.items() if only in (None, name)}


def _set_mass(body: Any, densities: list[float], mass: float, density_factor: float, mass_factor: float) -> None:
    for fixture, density in zip(body.fixtures, densities, strict=True):
        fixture.density = density * density_factor
    body.ResetMassData()
    if mass_factor != density_factor:
        # Box2D takes the inertia about the body's origin, not about its centre.
        centre, new = body.localCenter, mass * mass_factor
        inertia = body.inertia + (new - body.mass) * centre.lengthSquared
        body.massData = Box2D.b2MassData(mass=new, center=centre, I=inertia)


def _tune_car(task: Any, values: dict[str, float]) -> None:
    for tile in task.road if "friction" in values else ():
        tile.road_friction = values["friction"]
    constants: dict[str, Any] = {"ENGINE_POWER": values.get("engine_power", car_dynamics.ENGINE_POWER)}
    if "friction" in values:
        # Gymnasium's tyre uses max(grip on grass, grip on the tile). Then no road could have less grip than grass.
        constants["max"] = lambda on_grass, on_tile: on_tile
    task.car.step = MethodType(private_copy(car_dynamics.Car.step, constants), task.car)


def sized_car(scale: float) -> Any:
    """Return a replacement for the class `Car` that builds a car of another size, with the same engine and tyres."""

    def build(*arguments: Any) -> Any:
        car = object.__new__(car_dynamics.Car)
        size = {"SIZE": car_dynamics.SIZE * scale}
        private_copy(car_dynamics.Car.__init__, size)(car, *arguments)
        vars(car)["draw"] = MethodType(private_copy(car_dynamics.Car.draw, size), car)
        return car

    return build
