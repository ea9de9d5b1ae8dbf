"""Reads a file's `randomization_params`. Each rule becomes a shift that is named after the rule's path."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Field

from simshift.formats.document import Document, dotted
from simshift.formats.isaacgym.hydra import merged
from simshift.formats.isaacgym.properties import COLOUR, GROUPS, SIM_PARAMS, index_for, needs_saturation
from simshift.formats.isaacgym.rules import Noise, Rule
from simshift.spec.errors import ShiftError, listing, unknown
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Declaration, Whole, fold_keys

Actors = Mapping[str, str | Sequence[str]]
Keys = tuple[Any, ...]

_BLOCK = "randomization_params"
_SECTIONS = ("frequency", "observations", "actions", "sim_params", "actor_params")
_TASK_KEYS = ("randomize", _BLOCK, "adr")
# A mapping with one of these keys holds rules, whatever its own key is.
_RULE_BLOCK_KEYS = {_BLOCK, "actor_params", "sim_params"}
# The default probability of white noise, in files that have a separate rule for each named observation.
_NAMED_FORM_CHANCE = 0.5


class _Plain(Declaration):
    """The values in a file that are not rules."""

    randomize: bool = True
    use_adr: bool = False
    color: bool | None = None
    frequency: Whole = 1
    controlfrequencyinv: Annotated[Whole, Field(gt=0)] = 1


def parse(document: Document, actors: Actors | None = None, *, for_adr: bool = False) -> list[ShiftSpec]:
    """Return the shifts of a file. `for_adr` means that the caller reads the file's `adr` block."""
    document = merged(document)
    shifts = list(_Reader(document, actors, for_adr).shifts())
    if not shifts:
        document.warn(f"there is no rule under 'task.{_BLOCK}', so this IsaacGymEnvs file declares no shifts")
    return shifts


def _folded(key: Any) -> str:
    return str(key).strip().lower()


class _Reader:
    """Reads one file. The methods' argument `keys` is the path from the top of the file to the value to read."""

    def __init__(self, document: Document, actors: Actors | None, for_adr: bool) -> None:
        self._document, self._for_adr = document, for_adr
        self._actors = _checked_actors(actors)
        self._used: set[str] = set()
        # The path to the top of the task file within the document.
        self._top: Keys = ()
        self._frames_per_step = self._frequency = 1

    def shifts(self) -> Iterator[ShiftSpec]:
        block = self._find_block()
        self._frames_per_step = self._read_frames_per_step()
        self._frequency = self._plain(block, "frequency")
        known = (*_SECTIONS, *SIM_PARAMS)
        for section in self._keys(block, known) if block is not None else ():
            keys = (*(block or ()), section)
            if section in SIM_PARAMS:
                self._document.warn("this is beside 'sim_params', so it is not applied; indent it", *keys)
            elif section == "sim_params":
                for name in self._keys(keys, SIM_PARAMS):
                    yield from self._rule((*keys, name), f"sim_params.{name}", SIM_PARAMS[name], self._global_resample)
            elif section == "actor_params":
                yield from self._all_actors(keys)
            elif section != "frequency":
                yield from self._noises(keys)
        for name in sorted(self._actors.keys() - self._used):
            with self._document.at():
                raise ShiftError(f"actors: {unknown('actor', name, sorted(self._used))}")

    def _find_block(self) -> Keys | None:
        top = self._keys(())
        if "task" not in top and not top.keys() & {"randomize", _BLOCK} and top.keys() & set(_SECTIONS):
            return ()
        # In the configuration that Hydra saves for a run, the task file is nested under another key 'task'.
        task: Keys = ()
        while "task" in self._keys(task) and isinstance(self._value((*task, "task")), dict | None):
            task = (*task, "task")
        self._top = task[:-1]
        if "task" in self._keys(task):
            self._keys((*task, "task"))
        found = self._keys(task)
        if not found.get(_BLOCK):
            self._refuse_stray_block(task)
        for key in sorted(found.keys() - set(_TASK_KEYS), key=str) if task or found.keys() & set(_TASK_KEYS) else ():
            self._document.warn(f"this is not read: {unknown('key', key, _TASK_KEYS)}", *task, key)
        for key in sorted(self._keys(self._top).keys() & {_BLOCK, *_SECTIONS}) if task else ():
            self._document.warn(f"this stands outside 'task.{_BLOCK}', so it is not applied", *self._top, key)
        if not found.get(_BLOCK):
            return None
        if not self._plain(task, "randomize"):
            self._document.warn("this is False, but the shifts were asked for and are loaded", *task, "randomize")
        if self._plain((*task, "adr"), "use_adr") and not self._for_adr:
            self._document.warn("the shifts have the static ranges; simshift.ADR reads this block", *task, "adr")
        return (*task, _BLOCK)

    def _refuse_stray_block(self, task: Keys) -> None:
        """Raise `ShiftError` if a file without the block has it under a misspelt key, or at the wrong depth."""
        for keys in dict.fromkeys([task, self._top]):
            for key, value in self._keys(keys).items():
                inner = {_folded(name) for name in value} if isinstance(value, dict) else set()
                if not inner or (keys != task and key == "task"):
                    continue
                with self._document.at(*keys, key):
                    if key in (_BLOCK, *_SECTIONS):
                        raise ShiftError(f"this stands outside 'task.{_BLOCK}', where the rules belong; indent it")
                    if get_close_matches(str(key), [_BLOCK, *_SECTIONS], cutoff=0.75) or inner & _RULE_BLOCK_KEYS:
                        raise ShiftError(unknown("key", key, ["task", *_TASK_KEYS, *_SECTIONS]))

    def _read_frames_per_step(self) -> int:
        keys = (*self._top, "env", "controlFrequencyInv")
        if "${" in str(self._value(keys)):
            self._document.warn("only Hydra can resolve this, so schedules count one frame for each step", *keys)
            return 1
        return int(self._plain(keys[:-1], "controlfrequencyinv")) if self._value(keys) is not None else 1

    @property
    def _actor_resample(self) -> str | int:
        return self._frequency if self._frequency > 1 else "episode"

    @property
    def _global_resample(self) -> str | int:
        """The `resample` of rules that belong to no actor. For these rules, `frequency` counts simulator frames."""
        steps = math.ceil(self._frequency / self._frames_per_step)
        return steps if steps > 1 else "episode"

    def _noises(self, keys: Keys) -> Iterator[ShiftSpec]:
        is_named = self._names_its_parts((*keys[:-1], "observations"))
        section, chance = keys[-1], _NAMED_FORM_CHANCE if is_named else 1.0
        for part in self._value(keys) if is_named and section == "observations" else [None]:
            path = keys if part is None else (*keys, part)
            if noise := self._parsed(Noise, path):
                params = noise.shift_params(self._global_resample, chance)
                name = dotted(path[len(keys) - 1 :])
                yield self._shift(path, section[:-1], noise, params if part is None else {"keys": part, **params}, name)

    def _names_its_parts(self, keys: Keys) -> bool:
        found = self._keys(keys)
        return not found.keys() & Noise.model_fields.keys() and any(isinstance(v, dict) for v in found.values())

    def _all_actors(self, keys: Keys) -> Iterator[ShiftSpec]:
        self._keys(keys)
        names = list(self._value(keys) or ())
        if len(names) > 1 and (unmapped := [name for name in names if str(name) not in self._actors]):
            self._document.warn(
                f"{listing(unmapped)}: each is taken to be the name of a root body. "
                f"To name the bodies, pass actors={{{unmapped[0]!r}: 'BODY', ...}} to load_shifts",
                *keys,
            )
        for name in names:
            self._used.add(str(name))
            yield from self._actor((*keys, name), self._actors.get(str(name), [str(name)] * (len(names) > 1)))

    def _actor(self, keys: Keys, roots: list[str]) -> Iterator[ShiftSpec]:
        actor, resample = keys[-1], self._actor_resample
        trees = [f"tree:{root}" for root in roots] or ["all"]
        # Scaling changes the masses, so the rule for 'scale' must come before the rules for masses.
        for group in sorted(self._keys(keys, ("color", "scale", *GROUPS)), key=lambda group: group != "scale"):
            path, name = (*keys, group), f"{actor}.{group}"
            if group == "scale":
                address = {"param": "body_scale", "index": index_for("body_scale", trees)}
                yield from self._rule(path, name, address, resample)
            elif group == "color" and self._plain(keys, "color"):
                params = {**COLOUR, "index": index_for("geom_rgba", trees), "resample": resample}
                fields = {"target": "appearance", "mode": "uniform", "params": params, "name": name}
                yield self._document.shift(fields, *path)
            elif group != "color":
                for attribute in self._keys(path, GROUPS[group]):
                    yield from self._property((*path, attribute), GROUPS[group][attribute], trees)

    def _property(self, keys: Keys, param: str, trees: list[str]) -> Iterator[ShiftSpec]:
        actor, name = keys[-3], dotted(keys[-3:]).replace(".invmass", ".invMass")
        ranges = self._keys(keys).get("range")
        # The rule may have a range for each group of bodies. The task's code defines the groups.
        for group in ranges if isinstance(ranges, dict) and ranges else [None]:
            self._used.add(f"{actor}.{group}" if group else str(actor))
            bodies = [f"body:{body}" for body in self._actors.get(f"{actor}.{group}", [group])] if group else trees
            address = {"param": param, "index": index_for(param, bodies), "per_entity": True}
            overrides = {"range": ranges[group]} if group and ranges else {}
            yield from self._rule(keys, f"{name}.{group}" if group else name, address, self._actor_resample, overrides)

    def _rule(
        self,
        keys: Keys,
        name: str,
        address: dict[str, Any],
        resample: str | int,
        overrides: dict[str, Any] | None = None,
    ) -> Iterator[ShiftSpec]:
        if rule := self._parsed(Rule, keys, overrides):
            saturation = {"saturate": True} if needs_saturation(address["param"], rule) else {}
            yield self._shift(keys, "dynamics", rule, {**address, **rule.shift_params(resample), **saturation}, name)

    def _parsed(self, kind: Any, keys: Keys, overrides: dict[str, Any] | None = None) -> Any:
        """Return a checked rule, or `None` for an empty one."""
        if self._value(keys) is None:
            self._document.warn("this is empty, so it declares nothing", *keys)
            return None
        with self._document.at(*keys, named=False):
            rule = kind.parse(self._keys(keys) | (overrides or {}), dotted(keys))
        if rule.schedule_steps is not None and not rule.schedule:
            self._document.warn("this does nothing without 'schedule'", *keys, "schedule_steps")
        return rule

    def _shift(self, keys: Keys, target: str, rule: Rule | Noise, params: dict[str, Any], name: str) -> ShiftSpec:
        schedule = rule.shift_schedule(self._frames_per_step)
        fields = {"target": target, "mode": rule.mode, "params": params, "schedule": schedule, "name": name}
        return self._document.shift(fields, *keys)

    def _value(self, keys: Keys) -> Any:
        value = self._document.data
        for key in keys:
            if not isinstance(value, dict):
                return None
            value = (
                value[key] if key in value else {_folded(name): item for name, item in value.items()}.get(_folded(key))
            )
        return value

    def _keys(self, keys: Keys, known: Collection[str] | None = None) -> dict[str, Any]:
        """Return the mapping at `keys`, with its keys in lower case. An empty or absent value gives `{}`."""
        value = self._value(keys)
        with self._document.at(*keys):
            found = {} if value is None else fold_keys(value, "this")
        for key in found:
            if known is not None and key not in known:
                with self._document.at(*keys, key):
                    raise ShiftError(unknown("key", key, known))
        return found

    def _plain(self, keys: Keys | None, key: str) -> Any:
        given = {} if keys is None else {name: value for name, value in self._keys(keys).items() if name == key}
        with self._document.at(*keys or (), named=False):
            return getattr(_Plain.parse(given, dotted(keys or ()) or "the file"), key)


def _checked_actors(actors: Any) -> dict[str, list[str]]:
    if actors is not None and not isinstance(actors, Mapping):
        raise ShiftError(f"actors must map each actor's name to its root body or a glob, got {actors!r}")
    checked = {}
    for name, given in (actors or {}).items():
        bodies = list(given) if isinstance(given, list | tuple) else [given]
        if not bodies or not all(isinstance(body, str) and body.strip() for body in bodies):
            raise ShiftError(f"actors: {name!r} needs a body's name, a glob or a list of them, got {given!r}")
        checked[str(name)] = bodies
    return checked
