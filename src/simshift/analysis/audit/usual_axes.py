"""The axes of every audit, with the default values that real machines are expected to reach.

The defaults are rules of thumb for small and medium robots, and are not measurements. docs/audit.md lists them.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simshift.analysis.audit.axes import Axis
from simshift.analysis.audit.machine import Machine
from simshift.analysis.units import Unit
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.table import TOO_NEW
from simshift.formats.robot_card import Term
from simshift.spec.shift import ShiftSpec

MS, PERCENT, CM = Unit("ms", 1000, "s"), Unit("%", 100), Unit("cm", 100, "m")
DEGREES = Unit("°", 180 / math.pi, "rad")
# The quantities that are one fixed number on a model that is not compiled for each value.
SHARING_A_BATCH = ("delay", "strength", "joint_friction", "payload", "friction", "slope")
_DEGREE = math.pi / 180
_PUSH_SECONDS = 2.0
# The standard deviation of a typical sensor's noise, in SI units.
_TERM_NOISE = {"joint_pos": 0.005, "joint_vel": 0.3, "base_ang_vel": 0.05, "base_lin_vel": 0.05}
_TERM_NOISE["projected_gravity"] = 0.02
_SENSOR_NOISE = {"GYRO": 0.05, "FRAMEANGVEL": 0.05, "VELOCIMETER": 0.05, "FRAMELINVEL": 0.05, "ACCELEROMETER": 0.2}
_SENSOR_NOISE |= {"JOINTPOS": 0.005, "JOINTVEL": 0.3, "FRAMEQUAT": 0.01, "FRAMEZAXIS": 0.02}

Shifts = list[ShiftSpec]


class Quantity(NamedTuple):
    """The last arguments of `Axis`: how a value, and a range of values, become shifts."""

    fixed: Callable[[float], Shifts]
    drawn: Callable[[float, float], Shifts]
    name: str


class Lacking(NamedTuple):
    """Axes that do not apply to a task, and why."""

    names: tuple[str, ...]
    reason: str


def _number(value: float) -> float:
    return float(f"{value:.6g}")


def parameter(name: str, mode: str, *addresses: dict[str, Any], unit: float = 1.0) -> Quantity:
    """Return a quantity that gives the same number to all addresses. The number is the value divided by `unit`."""
    key, operation = {"set": ("value", "set"), "scale": ("factor", "scale"), "translate": ("offset", "add")}[mode]
    names = [name if len(addresses) == 1 else f"{name} ({address['param']})" for address in addresses]
    shared = {"stream": name} if len(addresses) > 1 else {}

    def shifts(mode: str, keys: dict[str, Any]) -> Shifts:
        return [
            ShiftSpec("dynamics", mode, own | keys, name=label) for own, label in zip(addresses, names, strict=True)
        ]

    def drawn(*ends: float) -> Shifts:
        low, high = sorted(_number(end / unit) + 0.0 for end in ends)
        return shifts("uniform", {"operation": operation, "low": low, "high": high, **shared})

    return Quantity(lambda value: shifts(mode, {key: _number(value / unit)}), drawn, name)


def _up_to(name: str, shifts: Callable[[float], Shifts]) -> Quantity:
    """Return a quantity whose shifts are random at any value, so that they serve for training as they are."""
    return Quantity(shifts, lambda low, high: shifts(high), name)


def _either_way(name: str, **address: Any) -> Quantity:
    keys = address | {"operation": "add", "per_entity": True, "per_component": True}
    return _up_to(
        name,
        lambda size: [
            ShiftSpec("dynamics", "uniform", keys | {"low": -_number(size), "high": _number(size)}, name=name)
        ],
    )


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def usual_axes(machine: Machine) -> Iterator[Axis | Lacking]:
    """Yield each usual axis, or the reason why the task lacks it."""
    for part in (_delays, _motors, _loads, _ground, _sensors):
        yield from part(machine)


def control_delay(seconds: float) -> Axis:
    """Return the delay in whole control steps, for a simulator that has no `actuator_delay`."""

    def drawn(low: float, high: float) -> Shifts:
        return [
            ShiftSpec("latency", "buffer", {"low": round(low / seconds), "high": round(high / seconds)}, name="delay")
        ]

    def fixed(value: float) -> Shifts:
        return [ShiftSpec("latency", "fixed", {"steps": round(value / seconds)}, name="delay")]

    return _delay("delay", "Command delay", 0.02, Quantity(fixed, drawn, "delay"), seconds)


def _delay(name: str, title: str, expected: float, quantity: Quantity, step: float) -> Axis:
    expected, far = (_number(math.ceil(value / step - 1e-9) * step) for value in (expected, max(0.2, 8 * step)))
    return Axis(name, title, f"{{}} of {title.lower()}", MS, 0.0, expected, far, *quantity, step)


def _delays(machine: Machine) -> Iterator[Axis | Lacking]:
    model, robot = machine.model, machine.robot
    if model is not None and versions.read(model, "nactuator") and "actuator_delay" not in TOO_NEW:
        delay = parameter("delay", "translate", {"param": "actuator_delay", "index": "all"})
        yield _delay("delay", "Command delay", 0.02, delay, model.opt.timestep)
    elif machine.control_dt:
        yield control_delay(machine.control_dt)
    else:
        yield Lacking(("delay",), "the task does not say how long a step is")
    if model is None or robot is None:
        yield Lacking(("sensor_delay", "encoder_offset", "imu_tilt"), "only a robot card says what is measured")
    elif "sensor_delay" in TOO_NEW:
        yield Lacking(("sensor_delay",), f"MuJoCo {mujoco.__version__} cannot delay a sensor")
    elif sensors := list(
        dict.fromkeys(term.sensor or term.part for term in robot.card.observation if term.is_measured)
    ):
        delay = parameter("sensor_delay", "translate", {"param": "sensor_delay", "index": sensors})
        yield _delay("sensor_delay", "Sensor delay", 0.01, delay, model.opt.timestep)
    else:
        yield Lacking(("sensor_delay",), "the policy measures nothing")


def _motors(machine: Machine) -> Iterator[Axis | Lacking]:
    if machine.model is None or not versions.read(machine.model, "nactuator"):
        yield Lacking(("weak_motors", "strong_motors", "joint_friction"), "the task has no MuJoCo actuators")
        return
    strength = parameter("strength", "scale", {"param": "actuator_strength", "index": "all"})
    yield Axis("weak_motors", "Weak motors", "{} motor strength", PERCENT, 1.0, 0.8, 0.05, *strength, is_factor=True)
    yield Axis("strong_motors", "Strong motors", "{} motor strength", PERCENT, 1.0, 1.2, 3.0, *strength, is_factor=True)
    if machine.torque is None:
        yield Lacking(("joint_friction",), "the joints have no force limits, which set the scale of this axis")
    else:
        friction = parameter("joint_friction", "translate", {"param": "dof_frictionloss", "index": machine.joints})
        expected, far = _rounded(0.01 * machine.torque), _rounded(0.5 * machine.torque)
        yield Axis(
            "joint_friction", "Joint friction", "{} of added joint friction", Unit("N m"), 0.0, expected, far, *friction
        )


def _loads(machine: Machine) -> Iterator[Axis | Lacking]:
    if machine.carrier is None:
        yield Lacking(("payload", "mass_offset", "push"), "simshift finds no MuJoCo robot in the task")
        return
    payload = parameter("payload", "translate", {"param": "body_mass", "index": machine.carrier})
    expected, far = _rounded(0.15 * machine.mass), _rounded((3 if machine.floats else 10) * machine.mass)
    yield Axis("payload", "Payload", "{} of payload", Unit("kg"), 0.0, expected, far, *payload)
    if not machine.floats:
        yield Lacking(("mass_offset", "push"), "the robot's base is fixed")
        return
    offset = _either_way(
        "mass_offset", param="body_com", index=machine.carrier, component=["x", "y"][: 2 - machine.is_planar]
    )
    expected, far = _rounded(0.07 * machine.size), _rounded(machine.size)
    yield Axis("mass_offset", "Centre of mass", "a centre-of-mass offset of up to {}", CM, 0.0, expected, far, *offset)
    keys = {"body": machine.carrier, "interval": max(1, round(_PUSH_SECONDS / (machine.control_dt or 0.02)))}
    keys["direction"] = "random_x" if machine.is_planar else "random_xy"

    def kicks(size: Any) -> Shifts:
        return [ShiftSpec("dynamics", "kick", keys | {"velocity": size}, name="push")]

    push = Quantity(lambda size: kicks(_number(size)), lambda low, high: kicks([_number(low), _number(high)]), "push")
    yield Axis("push", "Pushes", f"a push of {{}} every {_PUSH_SECONDS:g} s", Unit("m/s"), 0.0, 0.5, 8.0, *push)


def _ground(machine: Machine) -> Iterator[Axis | Lacking]:
    if not (friction := machine.friction):
        yield Lacking(("friction", "uphill", "downhill", "roughness"), "the robot does not walk on the ground")
        return
    addresses = [{"param": param, "index": "all"} for param in machine.friction_parameters]
    grip = parameter("friction", "scale", *addresses, unit=friction)
    expected, far = min(0.4, _rounded(0.7 * friction)), _rounded(0.03 * friction)
    yield Axis(
        "friction",
        "Slippery ground",
        "a ground friction of {}",
        Unit(""),
        _number(friction),
        expected,
        far,
        *grip,
        is_factor=True,
    )
    slope = {"param": "ground_slope"}
    for name, sign in (("uphill", 1.0), ("downhill", -1.0)):
        quantity = parameter("slope", "set", slope, unit=sign)
        yield Axis(name, name.capitalize(), f"{{}} {name}", DEGREES, 0.0, 5 * _DEGREE, 45 * _DEGREE, *quantity)
    bumps = parameter("roughness", "set", {"param": "ground_roughness"})
    yield Axis(
        "roughness",
        "Rough ground",
        "bumps of {}",
        CM,
        0.0,
        0.02,
        min(0.3, max(0.1, round(machine.size, 2))),
        *bumps,
        0.001,
    )


def _sensors(machine: Machine) -> Iterator[Axis | Lacking]:
    model, robot = machine.model, machine.robot
    if model is None or robot is None:
        noise = _up_to(
            "noise", lambda share: [ShiftSpec("observation", "relative", {"frac": _number(share)}, name="noise")]
        )
        yield Axis("noise", "Sensor noise", "noise of {} of each reading's spread", PERCENT, 0.0, 0.03, 2.0, *noise)
        return
    hinges = [joint for joint in machine.joints if model.joint(joint).type == int(mujoco.mjtJoint.mjJNT_HINGE)]
    if hinges:
        offsets = _either_way("encoder_offset", param="joint_zero", index=hinges)
        yield Axis(
            "encoder_offset",
            "Encoder offsets",
            "encoder offsets of up to {}",
            DEGREES,
            0.0,
            _DEGREE,
            30 * _DEGREE,
            *offsets,
        )
    else:
        yield Lacking(("encoder_offset",), "the robot has no driven hinges")
    terms = [term for term in robot.card.observation if term.is_measured]
    if machine.floats and (sites := list(dict.fromkeys(filter(None, (_site_of(model, term) for term in terms))))):
        tilt = _either_way("imu_tilt", param="site_quat", index=sites, component=["roll", "pitch"])
        yield Axis("imu_tilt", "IMU tilt", "an IMU tilt of up to {}", DEGREES, 0.0, 2 * _DEGREE, 60 * _DEGREE, *tilt)
    else:
        yield Lacking(("imu_tilt",), "no part of the observation comes from a site on a floating robot")
    sigmas = {term.part: np.abs(np.multiply(sigma, term.scale)) for term in terms if (sigma := _noise_of(model, term))}
    if not sigmas:
        yield Lacking(("noise",), "simshift knows no typical noise for the card's sensors")
        return

    def noises(factor: float) -> Shifts:
        shifts = []
        for part, sigma in sigmas.items():
            count = len(robot.observation_parts[part])
            each = [_number(factor * value) for value in np.resize(sigma, count if sigma.ndim else 1)]
            keys = {"keys": part, "sigma": each if sigma.ndim else each[0]}
            shifts.append(ShiftSpec("observation", "gauss", keys, name=f"noise ({part})"))
        return shifts

    yield Axis(
        "noise", "Sensor noise", "{} the typical sensor noise", Unit("×"), 0.0, 1.0, 64.0, *_up_to("noise", noises)
    )


def _site_of(model: mujoco.MjModel, term: Term) -> str | None:
    if term.sensor is None or model.sensor(term.sensor).objtype != int(mujoco.mjtObj.mjOBJ_SITE):
        return term.site
    return model.site(model.sensor(term.sensor).objid[0]).name


def _noise_of(model: mujoco.MjModel, term: Term) -> float | None:
    if term.sensor is None:
        return _TERM_NOISE[str(term.term)]
    return _SENSOR_NOISE.get(mujoco.mjtSensor(model.sensor(term.sensor).type[0]).name.removeprefix("mjSENS_"))
