"""IsaacGymEnvs' `utils.dr_utils`, without needing Isaac Gym. Like the original, it uses NumPy's global generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simshift.backends.physx.materials import MOST_DECLARED
from simshift.core import distributions
from simshift.core.arrays import Floats
from simshift.formats.isaacgym import Rule
from simshift.formats.isaacgym.properties import GROUPS, SIM_PARAMS
from simshift.spec.errors import ShiftError, unknown
from simshift.spec.modes import PARAMS
from simshift.spec.params import Drawn
from simshift.spec.schedule import Schedule
from simshift.spec.validation import fold_keys
from simshift.spec.vocabulary import ANY, VOCABULARY, XYZ, Domain

__all__ = [
    "apply_random_samples",
    "check_buckets",
    "generate_random_samples",
    "get_attr_val_from_sample",
    "get_bucketed_val",
    "get_default_setter_args",
    "get_property_getter_map",
    "get_property_setter_map",
]

_DOMAINS = {attr: VOCABULARY[param].domain for group in GROUPS.values() for attr, param in group.items()}
_LIMITS = (("lower", "upper"), ("fixed_lower_limit", "fixed_upper_limit"))


class MissingKeyError(ShiftError, KeyError):
    """A rule lacks a key. This is also a `KeyError`, as in IsaacGymEnvs."""

    __str__ = ShiftError.__str__


class TooManyMaterialsError(ShiftError, AssertionError):
    """PhysX could run out of materials. This is also an `AssertionError`, as in IsaacGymEnvs."""


class _Rule(NamedTuple):
    mode: str
    params: Drawn
    schedule: Schedule | None


def _rule(given: Mapping[str, Any], *also_required: str) -> _Rule:
    fields = fold_keys(given, "the rule")
    scheduled = ("schedule_steps",) if fields.get("schedule") else ()
    for key in ("range", "operation", "distribution", *scheduled, *also_required):
        if key not in fields:
            raise MissingKeyError(f"the rule needs the key {key!r}; it has {list(fields)}")
    if isinstance(fields["range"], Sequence | np.ndarray) and not isinstance(fields["range"], str):
        fields["range"] = tuple(fields["range"])
    items = tuple(fields.items())
    try:
        return _checked(items)
    except TypeError:
        return _checked.__wrapped__(items)


# These functions are called for each body of each environment, with the same few rules.
@lru_cache(maxsize=1024)
def _checked(items: tuple[tuple[str, Any], ...]) -> _Rule:
    rule = Rule.parse(dict(items), "rule")
    params = PARAMS["dynamics"][rule.mode].parse({"param": "", **rule.shift_params()}, "rule")
    assert isinstance(params, Drawn)
    schedule = rule.shift_schedule()
    return _Rule(rule.mode, params, None if schedule is None else Schedule.parse(schedule, "schedule"))


def _draw(
    rule: _Rule,
    shape: Any,
    step: int,
    extern: ArrayLike | None,
    valid: distributions.Interval = distributions.UNBOUNDED,
) -> Floats:
    """Return draws that are not bucketed yet. Gaussian draws are truncated to `valid`."""
    strength = np.array(1.0) if rule.schedule is None else rule.schedule(step)
    if extern is not None:
        return rule.params.draw_rule().weaken(np.array(extern, dtype=np.float64), strength)
    neutral = rule.params.draw_rule().weaken(0.0, strength)
    low, high = ((end - neutral) / strength for end in valid) if strength else distributions.UNBOUNDED
    u = np.maximum(np.random.random_sample(shape), 2.0**-53)  # noqa: NPY002
    draws = replace(rule.params.draw_rule(), buckets=None, valid=(low, high)).draw(u, strength)
    # If the valid range is far out in a Gaussian's tail, the draw is not finite. Use the nearest valid draw instead.
    return np.where(np.isfinite(draws), draws, np.where(np.isfinite(valid[0]), valid[0], valid[1]))


def generate_random_samples(
    attr_randomization_params: Mapping[str, Any],
    shape: int | tuple[int, ...],
    curr_gym_step_count: int,
    extern_sample: ArrayLike | None = None,
) -> Floats:
    """Return offsets or factors, weakened by the rule's schedule. An external sample keeps its own shape."""
    return _draw(_rule(attr_randomization_params), shape, curr_gym_step_count, extern_sample)


def get_bucketed_val(new_prop_val: ArrayLike, attr_randomization_params: Mapping[str, Any]) -> Any:
    """Round a draw, or an array of draws, down to the rule's buckets."""
    params = _rule(attr_randomization_params, "num_buckets").params
    snapped = params.draw_rule().snap(np.array(new_prop_val, dtype=np.float64))
    return snapped if snapped.ndim else float(snapped)


def apply_random_samples(
    prop: Any,
    og_prop: Any,
    attr: str,
    attr_randomization_params: Mapping[str, Any],
    curr_gym_step_count: int,
    extern_sample: ArrayLike | None = None,
    bucketing_randomization_params: Mapping[str, Any] | None = None,
) -> None:
    """Give `attr` of `prop` a new value, drawn around its nominal value in `og_prop`.

    Args:
        prop: Sim params, a structured array, or any object with that attribute.
        og_prop: The nominal values. This is a structured array if `prop` is one, and a dict otherwise.
        bucketing_randomization_params: A rule whose buckets are used instead of those of `attr_randomization_params`.
    """
    rule = _rule(attr_randomization_params)
    grid = rule if bucketing_randomization_params is None else _rule(bucketing_randomization_params)

    def shifted(nominal: ArrayLike, domain: Domain = ANY) -> Floats:
        return _shifted(np.array(nominal, np.float64), attr, domain, rule, grid, curr_gym_step_count, extern_sample)

    if isinstance(prop, np.ndarray):
        if attr not in (fields := prop.dtype.names or ()):
            raise ShiftError(unknown("property", attr, fields))
        prop[attr] = shifted(og_prop[attr], _domain(attr, {field: prop[field] for field in fields}))
    elif attr == "gravity":
        nominal = _unshared_nominal(og_prop, "gravity", prop.gravity, XYZ)
        prop.gravity.x, prop.gravity.y, prop.gravity.z = shifted([getattr(nominal, axis) for axis in XYZ]).tolist()
    elif hasattr(prop, "physx") or type(prop).__name__ == "SimParams":
        if attr not in SIM_PARAMS:
            raise ShiftError(unknown("sim param", attr, SIM_PARAMS))
        nominal = (
            og_prop[attr] if attr in og_prop else _unshared_nominal(og_prop, "physx", prop.physx, [attr]).rest_offset
        )
        prop.physx.rest_offset = shifted(nominal).tolist()
    elif attr not in og_prop:
        raise MissingKeyError(unknown("property", attr, og_prop))
    else:
        partners = {name: getattr(prop, name) for pair in _LIMITS for name in pair if hasattr(prop, name)}
        setattr(prop, attr, shifted(og_prop[attr], _domain(attr, partners)).tolist())


def _unshared_nominal(og_prop: Any, key: str, live: Any, names: Sequence[str]) -> Any:
    """Return `og_prop[key]`. If that is the same object as `live`, which will be edited, replace it by a copy first."""
    if og_prop[key] is live:
        og_prop[key] = SimpleNamespace(**{name: getattr(live, name) for name in names})
    return og_prop[key]


def _domain(attr: str, others: Mapping[str, Any]) -> Domain:
    for lower, upper in _LIMITS:
        if attr == lower and upper in others:
            return Domain(high=others[upper])
        if attr == upper and lower in others:
            return Domain(low=others[lower])
    return _DOMAINS.get(attr.lower(), ANY)


def _shifted(
    nominal: Floats, attr: str, domain: Domain, rule: _Rule, grid: _Rule, step: int, extern: ArrayLike | None
) -> Floats:
    # A nominal value always counts as valid. For example, a body that only marks a position may have a mass of 0.
    is_limit = any(attr in pair for pair in _LIMITS)
    low, high = (
        (domain.low, domain.high) if is_limit else (np.minimum(domain.low, nominal), np.maximum(domain.high, nominal))
    )
    scales = rule.params.operation == "scale"
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.sort(
            [np.divide(end, nominal) if scales else np.subtract(end, nominal) for end in (low, high)], axis=0
        )
    free = (scales & (nominal == 0)) | ~np.isfinite(nominal)
    valid = (np.where(free, -np.inf, ends[0]), np.where(free, np.inf, ends[1]))
    draws = _draw(rule, nominal.shape, step, extern, valid)
    if draws.size not in (1, nominal.size):
        raise ShiftError(f"{attr!r} has {nominal.size} values, but the external sample has {draws.size}")
    draws = grid.params.draw_rule().snap(draws.reshape(nominal.shape if draws.size > 1 else ()))
    values = nominal * draws if scales else nominal + draws
    if np.isnan(values).any() or (not is_limit and np.any((values <= 0) & np.greater(low, 0))):
        raise ShiftError(f"this draw takes {attr!r} to {values}, but it must be {domain.rule}; narrow the rule's range")
    return np.asarray(np.clip(values, low, high))


def get_attr_val_from_sample(sample: ArrayLike | None, offset: int, prop: Any, attr: str) -> tuple[Any, int]:
    """Return the values for `attr` from a generator's flat vector, starting at `offset`, and the next offset."""
    if sample is None:
        return None, 0
    flat, count = np.array(sample, dtype=np.float64).ravel(), prop[attr].size if isinstance(prop, np.ndarray) else 1
    if offset + count > len(flat):
        raise ShiftError(f"the external sample has {len(flat)} values, but {attr!r} needs at least {offset + count}")
    return flat[offset : offset + count] if isinstance(prop, np.ndarray) else float(flat[offset]), offset + count


def check_buckets(gym: Any, envs: Sequence[Any], dr_params: Mapping[str, Any]) -> None:
    """Raise an `AssertionError` if the rules for shapes could need more materials than PhysX holds."""
    buckets, actors = 0, set()
    for actor, groups in (dr_params.get("actor_params") or {}).items():
        if rules := (groups or {}).get("rigid_shape_properties"):
            actors.add(actor)
            counts = [int((rules.get(attr) or {}).get("num_buckets") or 0) for attr in ("friction", "restitution")]
            buckets += counts[0] * counts[1] or sum(counts)
    needed = buckets or sum(
        gym.get_actor_rigid_shape_count(env, handle)
        for env in (envs if actors else ())
        for handle in (gym.get_actor_handle(env, position) for position in range(gym.get_actor_count(env)))
        if gym.get_actor_name(env, handle) in actors
    )
    if needed > MOST_DECLARED:
        raise TooManyMaterialsError(
            f"these rules can need {needed:,} materials, and PhysX allows {MOST_DECLARED:,}. "
            f"{'Lower the' if buckets else 'Add'} 'num_buckets' of friction and restitution"
        )


def _methods(gym: Any, verb: str) -> dict[str, Callable[..., Any]]:
    actors = {group: getattr(gym, f"{verb}_actor_{group}") for group in GROUPS}
    return actors | {"sim_params": getattr(gym, f"{verb}_sim_params")}


def get_property_getter_map(gym: Any) -> dict[str, Callable[..., Any]]:
    """Return the method of `gym` that reads each group of properties."""
    return _methods(gym, "get")


def get_property_setter_map(gym: Any) -> dict[str, Callable[..., Any]]:
    """Return the method of `gym` that writes each group of properties."""
    return _methods(gym, "set")


def get_default_setter_args(gym: Any) -> dict[str, list[bool]]:
    """Return each setter's extra arguments. The setter for bodies gets `True`, which makes it recompute inertia."""
    return {group: [True] if group == "rigid_body_properties" else [] for group in (*GROUPS, "sim_params")}
