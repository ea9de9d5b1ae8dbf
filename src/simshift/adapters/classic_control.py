"""Gymnasium's classic control tasks.

A parameter is available under its name in the vocabulary and under the name of the task's attribute. `gravity` is the
vertical component, so it is negative as on every simulator. The tasks themselves store its magnitude.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simshift.adapters.table import Row, TableAdapter
from simshift.backends.private_code import overrides_of, privatize, stock_class
from simshift.backends.selection import ValueRange
from simshift.spec.vocabulary import NON_NEGATIVE, POSITIVE, VOCABULARY, Parameter

_MODULE = "gymnasium.envs.classic_control."
_MAY_BE_ZERO = ("force_mag", "g", "max_torque", "force", "power")


def _number(name: str, factor: float = 1.0, then: Callable[[Any], None] | None = None) -> Row:
    """Return the row for an attribute times `factor`. `then` updates the attributes that derive from it."""

    def write(task: Any, value: float) -> None:
        setattr(task, name, value / factor)
        if then:
            then(task)

    return Row(lambda task: getattr(task, name) * factor, write)


def _literal(method: str, original: float, factor: float = 1.0) -> Row:
    """Return the row for a literal number in a method's code, times `factor`."""

    def write(task: Any, value: float) -> None:
        stock = stock_class(task, _MODULE)
        assert stock is not None
        privatize(task, stock, (method,)).literals[method] = {original: value / factor}

    return Row(lambda task: overrides_of(task).literals.get(method, {}).get(original, original) * factor, write)


def _each(**rows: Row) -> Row:
    """Join global rows as the entities of one parameter."""
    return Row(
        lambda entity: entity[0].get(entity[1]),
        lambda entity, value: entity[0].set(entity[1], value),
        lambda task: {name: (row, task) for name, row in rows.items()},
    )


def _update_cart_pole(task: Any) -> None:
    task.total_mass = task.masspole + task.masscart
    task.polemass_length = task.masspole * task.length


def _link(number: int) -> Row:
    def write(task: Any, length: float) -> None:
        centre, old = f"LINK_COM_POS_{number}", getattr(task, f"LINK_LENGTH_{number}")
        setattr(task, centre, getattr(task, centre) / old * length)
        setattr(task, f"LINK_LENGTH_{number}", length)

    return Row(lambda task: getattr(task, f"LINK_LENGTH_{number}"), write)


def _set_torques(task: Any, torque: float) -> None:
    task.AVAIL_TORQUE = [-torque, 0.0, torque]


_CART, _POLE = _number("masscart", then=_update_cart_pole), _number("masspole", then=_update_cart_pole)
_ACROBOT_MASSES = {"link1": _number("LINK_MASS_1"), "link2": _number("LINK_MASS_2")}

TABLES: dict[str, dict[str, Row]] = {
    "CartPoleEnv": {
        "gravity": _number("gravity", -1.0),
        "timestep": _number("tau"),
        # CartPole's equations have no separate inertia, so the inertia always follows the mass.
        "body_mass": _each(cart=_CART, pole=_POLE),
        "body_mass_inertia": _each(cart=_CART, pole=_POLE),
        "body_length": _each(pole=_number("length", 2.0, _update_cart_pole)),
        "actuator_gear": _number("force_mag"),
        "masscart": _CART,
        "masspole": _POLE,
        "length": _number("length", then=_update_cart_pole),
        "force_mag": _number("force_mag"),
        "tau": _number("tau"),
    },
    "PendulumEnv": {
        "gravity": _number("g", -1.0),
        "timestep": _number("dt"),
        "body_mass": _each(pole=_number("m")),
        "body_mass_inertia": _each(pole=_number("m")),
        "body_length": _each(pole=_number("l")),
        # The 3.0 of "3.0 / (m * l**2) * u".
        "actuator_gear": _literal("step", 3.0, 1 / 3),
        "actuator_force_limit": _number("max_torque"),
        **{name: _number(name) for name in ("g", "m", "l", "max_torque")},
    },
    "AcrobotEnv": {
        "gravity": _literal("_dsdt", 9.8, -1.0),
        "timestep": _number("dt"),
        "body_mass": _each(**_ACROBOT_MASSES),
        "body_inertia": _number("LINK_MOI"),
        "body_length": _each(link1=_link(1), link2=_link(2)),
        "actuator_gear": Row(lambda task: task.AVAIL_TORQUE[-1], _set_torques),
        **{f"link_mass_{number}": _ACROBOT_MASSES[f"link{number}"] for number in (1, 2)},
        **{f"link_length_{number}": _link(number) for number in (1, 2)},
        "link_moi": _number("LINK_MOI"),
    },
    "MountainCarEnv": {
        "gravity": _number("gravity", -1.0),
        "actuator_gear": _number("force"),
        "force": _number("force"),
    },
    "Continuous_MountainCarEnv": {
        "gravity": _literal("step", 0.0025, -1.0),
        "actuator_gear": _number("power"),
        "power": _number("power"),
    },
}


class ClassicControlAdapter(TableAdapter):
    """CartPole, Pendulum, Acrobot and the two mountain cars."""

    def __init__(self, env: Any) -> None:
        task = getattr(env, "unwrapped", env)
        stock = stock_class(task, _MODULE)
        assert stock is not None
        super().__init__(task, TABLES[stock.__name__])

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Whether `sim` is one of these tasks, or an instance of a subclass."""
        return getattr(stock_class(sim, _MODULE), "__name__", None) in TABLES

    def parameter(self, param: str) -> Parameter:
        row = super().parameter(param)
        if param in VOCABULARY:
            return row
        return replace(
            row,
            kind="world",
            meaning="The task's attribute",
            domain=NON_NEGATIVE if param in _MAY_BE_ZERO else POSITIVE,
        )

    def has_overflowed(self) -> bool:
        # CartPole's space has no bounds on the speeds, so its observations alone would not show an overflow.
        return not np.isfinite(self.sim.state).all()

    def diagnose(self, value_ranges: Sequence[ValueRange]) -> list[str | None]:
        def why_inert(value_range: ValueRange) -> str | None:
            is_limit = value_range.selection.parameter.name in ("actuator_force_limit", "max_torque")
            if is_limit and value_range.low.min() >= self.sim.action_space.high.max() < value_range.high.max():
                return "no action in the action space reaches this limit. 'actuator_gear' makes the motor stronger"
            return None

        return [why_inert(value_range) for value_range in value_ranges]
