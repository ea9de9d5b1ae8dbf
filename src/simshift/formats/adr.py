"""Translates the `adr` block of an IsaacGymEnvs task file into the arguments of `ADR`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

from pydantic import model_validator

from simshift.formats import isaacgym, kinds
from simshift.formats.document import FilePath, dotted
from simshift.formats.native import mark_optional, parse_isaacgym
from simshift.spec.adr import Growth, Share
from simshift.spec.errors import ShiftError, unknown
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Count, Declaration, Number, fold_keys


class _Block(Declaration):
    use_adr: bool = False
    update_adr_ranges: bool = True
    clear_other_queues: bool = False
    adr_extended_boundary_sample: bool = False
    worker_adr_boundary_fraction: Share = 0.4
    adr_queue_threshold_length: Count = 256
    adr_objective_threshold_low: Number
    adr_objective_threshold_high: Number
    adr_rollout_perf_alpha: Share = 0.99
    adr_load_from_checkpoint: bool = True
    params: dict[Any, Any]

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.adr_objective_threshold_low > self.adr_objective_threshold_high:
            raise ValueError("adr_objective_threshold_low is above adr_objective_threshold_high")
        return self


class _Parameter(Growth):
    range_path: str | None = None


class AdrFile:
    """A task file with an `adr` block.

    Attributes:
        specs: The file's shifts.
        settings: The keyword arguments of `ADR`.
    """

    def __init__(self, path: FilePath, actors: isaacgym.Actors | None, unsupported: str) -> None:
        if unsupported not in ("error", "skip"):
            raise ShiftError(f"unsupported: {unknown('value', unsupported, ['error', 'skip'])}")
        wanted = ("an IsaacGymEnvs task file with an 'adr' block", kinds.ISAACGYM, kinds.HYDRA)
        document = kinds.read(path, *wanted)
        # `ADR` also accepts a file of shifts. For such a file, the error of `_find_block` names the missing arguments.
        with kinds.naming_other_kinds(document, *wanted, kinds.SHIFTS, kinds.LOCOMUJOCO):
            self._document = isaacgym.merged(document)
            self._keys, data = self._find_block()
        with self._document.at(*self._keys, named=False):
            self._block = block = _Block.parse(data, dotted(self._keys))
        if not block.use_adr:
            self._document.warn("this is not True, but ADR was asked for and runs", *self._keys, "use_adr")
        self.specs = parse_isaacgym(self._document, actors, for_adr=True)
        if unsupported == "skip":
            mark_optional(self.specs)
        for spec in self.specs:
            # Under ADR, 'frequency' does not apply to actors.
            is_global = spec.target in ("observation", "action") or str(spec.name).startswith("sim_params.")
            if not is_global and spec.params.get("resample") != "once":
                spec.params["resample"] = "episode"
        self.settings = {
            "thresholds": (block.adr_objective_threshold_low, block.adr_objective_threshold_high),
            "queue_length": block.adr_queue_threshold_length,
            "boundary_fraction": block.worker_adr_boundary_fraction,
            "extended_boundary": block.adr_extended_boundary_sample,
            "clear_other_queues": block.clear_other_queues,
            "update_ranges": block.update_adr_ranges,
            "smoothing": block.adr_rollout_perf_alpha,
            "load_ranges": block.adr_load_from_checkpoint,
        }

    def _find_block(self) -> tuple[tuple[str, ...], Any]:
        keys: tuple[str, ...] = ()
        data = self._document.data
        while True:
            with self._document.at(*keys):
                found = fold_keys(data, "this") if isinstance(data, dict) else {}
                if found.get("adr") is not None:
                    return (*keys, "adr"), found["adr"]
                if "task" not in found:
                    raise ShiftError("there is no block 'task.adr'; give ADR(path, params, thresholds=...) its keys")
            keys, data = (*keys, "task"), found["task"]

    def at_params(self) -> AbstractContextManager[None]:
        """Return a context that adds the file and the line to errors about a parameter."""
        return self._document.at(*self._keys, "params", named=False)

    def params(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the file's parameters with `changes` applied.

        An entry of `changes` replaces some keys of a parameter, or adds a parameter. An entry of `None` removes one.
        """
        if not isinstance(changes, Mapping):
            raise ShiftError(f"params must map names to the keys that replace the file's, got {changes!r}")
        in_file = {str(name): fields for name, fields in self._block.params.items()}
        for name in changes.keys() - in_file.keys():
            if changes[name] is None or "init_range" not in fold_keys(changes[name], f"params.{name}"):
                raise ShiftError(f"params: {unknown('parameter', name, in_file)} A new parameter needs 'init_range'.")
        params = {}
        for name in in_file | dict(changes):
            if (change := changes.get(name, {})) is not None:
                change = fold_keys(change, f"params.{name}")
                params[name] = (self._parameter(name, in_file[name], change) if name in in_file else {}) | change
        return params

    def _parameter(self, name: str, fields: Any, change: Mapping[str, Any]) -> dict[str, Any]:
        keys = (*self._keys, "params", name)
        with self._document.at(*keys, named=False):
            parameter = _Parameter.parse(fields, dotted(keys))
        with self._document.at(*keys, "range_path"):
            path = None if "shift" in change else parameter.range_path
            labels = None if path is None else _labels_at(path, self.specs)
        if labels and not (parameter.limits or "limits" in change):
            self._document.warn("there are no 'limits', so the rule's own range is used as the limits", *keys)
        return parameter.model_dump(exclude={"range_path"}) | {"shift": labels}


def _path_of(name: str) -> str:
    """Return the path to the range of the rule that a shift is named after."""
    parts = name.split(".")
    if parts[0] in ("sim_params", "observations", "actions"):
        return f"{name}.range"
    return ".".join(["actor_params", *parts[:3], "range", *parts[3:]])


def _labels_at(path: str, specs: Sequence[ShiftSpec]) -> list[str]:
    """Return the labels of the shifts at a `range_path`. A range for each group of bodies gives several labels."""
    paths = {_path_of(str(spec.name)): spec for spec in specs if spec.target != "appearance"}
    found = [
        spec for spec_path, spec in paths.items() if f"{spec_path}.".lower().startswith(f"{path.strip()}.".lower())
    ]
    if not found or ".range" not in path.lower():
        raise ShiftError(unknown("path", path, paths))
    for spec in found:
        if spec.target != "dynamics":
            raise ShiftError(
                "noise is drawn at each step, so no episode can run at a bound of it; remove the parameter"
            )
        if spec.mode == "gauss":
            raise ShiftError(
                "this rule is gaussian, so its 'range' is a mean and a deviation, not two bounds; make it uniform"
            )
        if spec.params.get("resample") == "once":
            raise ShiftError("this rule is 'setup_only', but ADR draws for each episode; remove that key")
    return [str(spec.name) for spec in found]
