"""Gymnasium's Box2D tasks: LunarLander, BipedalWalker and CarRacing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from simshift.adapters.table import Row, TableAdapter
from simshift.backends.private_code import overrides_of, stock_class
from simshift.backends.selection import Selection, ValueRange
from simshift.spec.errors import ShiftError, import_extra
from simshift.spec.vocabulary import Parameter

import_extra("Box2D", "box2d")
import_extra("pygame", "box2d")

from simshift.adapters import box2d_parts as parts  # noqa: E402

_WIND = ("wind_power", "turbulence_power")


def _nominal_task(task: Any) -> Any:
    return parts.sample_env(stock_class(task, parts.MODULE))


def _live_or_requested(live: float | None, requested: float) -> float:
    """Return `live`, or `requested` if there is no live value yet or the two are equal in single precision."""
    return requested if live is None or math.isclose(live, requested, rel_tol=1e-6) else live


def _by_name(find: Callable[[Any], dict[str, Any]]) -> Callable[[Any], dict[str, tuple[Any, str]]]:
    """Represent each entity as (task, name), which stays valid when a reset rebuilds the bodies."""
    return lambda task: {name: (task, name) for name in find(_nominal_task(task))}


def _mass_row(measure: Callable[[Any], float], *, moves_inertia: bool, is_mass: bool) -> Row:
    def read(entity: tuple[Any, str]) -> float:
        task, name = entity
        body_overrides, body = parts.overrides_of(task), parts.bodies(task).get(name)
        nominal_body, weight = (
            parts.bodies(_nominal_task(task))[name],
            (body_overrides.masses if is_mass else body_overrides.densities).get(name),
        )
        factor = weight.factor_on([nominal_body.fixtures[0].density], nominal_body.mass) if weight else 1.0
        requested = weight.value if weight and weight.is_mass == is_mass else measure(nominal_body) * factor
        return _live_or_requested(body and measure(body), requested)

    def write(entity: tuple[Any, str], value: float) -> None:
        task, name = entity
        body_overrides = parts.overrides_of(task)
        body_overrides.masses[name] = parts.Weight(value, is_mass)
        if moves_inertia:
            body_overrides.densities[name] = body_overrides.masses[name]
        _apply_overrides(task, name)

    return Row(read, write, _by_name(parts.bodies))


def _apply_overrides(task: Any, only: str | None = None) -> None:
    parts.own_code(task)
    parts.grant(task, only)


def _read_friction(entity: tuple[Any, str]) -> float:
    task, name = entity
    # Box2D stores single precision. Round to get the decimal number that the task wrote.
    nominal = float(f"{parts.surfaces(_nominal_task(task))[name][0].friction:.6g}")
    live = parts.surfaces(task).get(name)
    return _live_or_requested(live[0].friction if live else None, parts.overrides_of(task).frictions.get(name, nominal))


def _write_friction(entity: tuple[Any, str], value: float) -> None:
    parts.overrides_of(entity[0]).frictions[entity[1]] = value
    _apply_overrides(*entity)


def _read_gravity(task: Any) -> float:
    return _live_or_requested(task.world.gravity[1], vars(task).get("gravity", task.world.gravity[1]))


def _write_gravity(task: Any, value: float) -> None:
    # LunarLander builds each new world from the attribute.
    task.gravity, task.world.gravity = value, (task.world.gravity[0], value)


def _write_wind(task: Any, value: float) -> None:
    task.enable_wind = bool(value)
    parts.own_code(task)


def _constant(name: str) -> Row:
    return Row(
        lambda task: overrides_of(task).constants.get(name, getattr(parts.lunar_lander, name)),
        lambda task, value: parts.own_code(task).constants.update({name: value}),
    )


def _car_value(name: str, nominal: Callable[[], float]) -> Row:
    def write(task: Any, value: float) -> None:
        parts.overrides_of(task).car[name] = value
        if name == "body_scale":
            parts.own_code(task).constants["Car"] = parts.sized_car(value)
        _apply_overrides(task)

    return Row(lambda task: parts.overrides_of(task).car.get(name, nominal()), write)


_MAIN, _SIDE = _constant("MAIN_ENGINE_POWER"), _constant("SIDE_ENGINE_POWER")


def _write_engines(task: Any, powers: Sequence[float]) -> None:
    _MAIN.set(task, powers[0])
    _SIDE.set(task, powers[1])


_GRAVITY = Row(_read_gravity, _write_gravity)
_FRICTION = Row(_read_friction, _write_friction, _by_name(parts.surfaces), default_index="all")
_MASSES = {
    "body_mass": _mass_row(lambda body: body.mass, moves_inertia=False, is_mass=True),
    "body_mass_inertia": _mass_row(lambda body: body.mass, moves_inertia=True, is_mass=True),
    "geom_density": _mass_row(lambda body: body.fixtures[0].density, moves_inertia=True, is_mass=False),
}

TABLES: dict[str, dict[str, Row]] = {
    "LunarLander": {
        "gravity": _GRAVITY,
        "enable_wind": Row(lambda task: float(task.enable_wind), _write_wind),
        **{name: Row.attribute(name) for name in _WIND},
        "main_engine_power": _MAIN,
        "side_engine_power": _SIDE,
        "engine_power": Row(lambda task: (_MAIN.get(task), _SIDE.get(task)), _write_engines),
        "friction": _FRICTION,
        **_MASSES,
    },
    "BipedalWalker": {"gravity": _GRAVITY, "friction": _FRICTION, **_MASSES},
    "CarRacing": {
        "engine_power": _car_value("engine_power", lambda: parts.car_dynamics.ENGINE_POWER),
        "friction": _car_value("friction", lambda: 1.0),
        **_MASSES,
        "body_scale": _car_value("body_scale", lambda: 1.0),
    },
}


class Box2DDynamicsAdapter(TableAdapter):
    """Shifts one Box2D environment without affecting others. Values apply from the first physics step of an episode."""

    # Some surfaces may never be in contact.
    situational = frozenset({"friction"})

    def __init__(self, env: Any) -> None:
        task = getattr(env, "unwrapped", env)
        if not self.accepts(task):
            raise ShiftError(f"expected LunarLander, BipedalWalker or CarRacing, got {type(task).__name__}")
        task_name = getattr(stock_class(task, parts.MODULE), "__name__", "")
        super().__init__(task, TABLES[task_name])

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Whether `sim` is one of these tasks, or an instance of a subclass."""
        return getattr(stock_class(sim, parts.MODULE), "__name__", None) in TABLES

    def parameter(self, param: str) -> Parameter:
        return self._once(
            ("parameter", param),
            lambda: replace(TableAdapter.parameter(self, param), needs_reset=param == "body_scale"),
        )

    def _entities(self, param: str) -> Any:
        return self._once(("entities", param), lambda: TableAdapter._entities(self, param))

    def _match(self, param: str, index: Any) -> Any:
        return self._once(("match", param, repr(index)), lambda: TableAdapter._match(self, param, index))

    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        key = "select", param, repr(index), repr(component)
        return self._once(key, lambda: TableAdapter.select(self, param, index, component))

    def _once(self, key: tuple[str, ...], find: Callable[[], Any]) -> Any:
        """Remember a lookup, of which a reset needs hundreds. These tasks' names and nominal values never change."""
        known = vars(self).setdefault("_known", {})
        if key not in known:
            known[key] = find()
        return known[key]

    def diagnose(self, value_ranges: Sequence[ValueRange]) -> list[str | None]:
        def can_be_on(param: str) -> bool:
            shifted = [value_range for value_range in value_ranges if value_range.selection.parameter.name == param]
            return bool(shifted[-1].low.any() or shifted[-1].high.any() if shifted else self.get_nominal(param))

        def why_inert(value_range: ValueRange) -> str | None:
            if (
                value_range.changed.any()
                and value_range.selection.parameter.name in _WIND
                and not can_be_on("enable_wind")
            ):
                return "the wind is off. Add a shift that sets 'enable_wind' to 1"
            return None

        return [why_inert(value_range) for value_range in value_ranges]
