"""The backend for PhysX, through SAPIEN's scenes."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simshift.backends.bundled import BundledBackend
from simshift.backends.physx import selecting, staging
from simshift.backends.physx.capabilities import PhysxDiagnostics, PhysxDisturbances, PhysxTaskHooks
from simshift.backends.physx.catalogue import Catalogue, catalogue_of
from simshift.backends.physx.stepper import PhysxStepper
from simshift.backends.physx.table import PARTS, TABLE
from simshift.backends.selection import Selection, Write
from simshift.backends.undo import undo_all
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnsupportedError, listing
from simshift.spec.vocabulary import Parameter


def scenes_of(sim: Any) -> list[Any]:
    """Return the scenes of a scene, a list of scenes, or an environment with one scene. Otherwise return `[]`."""
    scene_class = sys.modules["sapien"].pysapien.Scene
    if isinstance(sim, scene_class):
        return [sim]
    if isinstance(sim, list | tuple):
        return list(sim) if all(isinstance(item, scene_class) for item in sim) else []
    if isinstance(getattr(sim, "scene", None), scene_class):
        return [sim.scene]
    scenes = {id(value): value for value in getattr(sim, "__dict__", {}).values() if isinstance(value, scene_class)}
    return list(scenes.values()) if len(scenes) == 1 else []


def _in_use(catalogue: Catalogue, staged: staging.Staged) -> staging.Staged:
    """Return the current values of the parts that are about to be written."""
    present = {field: np.full_like(values, np.nan) for field, values in staged.items()}
    for field, values in staged.items():
        parts = np.flatnonzero(~np.isnan(values).all(axis=1))
        present[field][parts] = catalogue.read(field, parts)
    return present


class PhysxBackend(BundledBackend):
    """Edits SAPIEN's scenes on the CPU, one scene for each world."""

    situational = frozenset(
        {"actuator_force_limit", "dof_velocity_limit", "geom_restitution", "joint_limit_lower", "joint_limit_upper"}
    )

    def __init__(self, sim: Any) -> None:
        if not scenes_of(sim):
            raise ShiftError(f"expected a sapien.Scene, a list of them or an environment with one, got {sim!r}")
        self._sim = tuple(sim) if isinstance(sim, list) else sim
        self.num_worlds = len(scenes_of(sim))
        if len(set(map(id, scenes_of(sim)))) < self.num_worlds:
            raise ShiftError("the list holds one scene twice; build a scene for each world")
        self.batched = isinstance(sim, list | tuple)
        self._catalogues: list[Catalogue] = []
        self.current_model()

    def current_model(self) -> list[Catalogue]:
        """Return the catalogue of each scene. A new list is returned after an environment has replaced a scene."""
        self._scenes = scenes_of(self._sim)
        catalogues = [catalogue_of(scene) for scene in self._scenes]
        if catalogues and catalogues != self._catalogues:
            for world, catalogue in enumerate(catalogues):
                if catalogue.names != catalogues[0].names:
                    names, first_names = (
                        [*scene.names["body"], *scene.names["joint"]] for scene in (catalogue, catalogues[0])
                    )
                    raise ShiftError(
                        f"all scenes must have the same bodies, shapes and joints in the same order, but scene {world} "
                        f"has {len(catalogue.names['shape'])} shapes and {listing(names)}, "
                        f"and scene 0 has {len(catalogues[0].names['shape'])} and {listing(first_names)}"
                    )
            self._catalogues = catalogues
        return self._catalogues

    def list_params(self) -> list[str]:
        return list(TABLE)

    def parameter(self, param: str) -> Parameter:
        row = super().parameter(param)
        # PhysX has no coefficients for spinning and rolling.
        return replace(row, components=row.components[:1]) if param == "geom_friction" else row

    def entity_names(self, param: str) -> list[str]:
        kind = self.parameter(param).kind
        return [] if kind == "world" else list(self.current_model()[0].names[PARTS[kind]])

    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        return selecting.select(self.current_model(), self.parameter(param), index, component, for_writing=for_writing)

    def reset_all(self) -> None:
        for catalogue in self.current_model():
            staging.commit(catalogue, catalogue.nominal_where_written())

    def read_selection(self, worlds: Ints, selection: Selection) -> Floats:
        binding = TABLE[selection.parameter.name]
        rows = np.stack([self._catalogues[world].read(binding.field, selection.entities) for world in worlds])
        return binding.convert(rows[..., np.array(binding.columns)[selection.components]])

    def footprint(self, selection: Selection) -> set[Hashable]:
        staged = staging.stage(self._catalogues, np.arange(1), [Write(selection, selection.nominal[:1])])[0]
        return {(field, *cell) for field, values in staged.items() for cell in np.argwhere(~np.isnan(values)).tolist()}

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        edits = list(zip(worlds, staging.stage(self._catalogues, worlds, writes), strict=True))
        for world, staged in edits:
            staging.check(self._catalogues[world], staged, live=True)
        undo_steps = []
        try:
            for world, staged in edits:
                catalogue = self._catalogues[world]
                undo_steps.append(partial(staging.commit, catalogue, _in_use(catalogue, staged)))
                staging.commit(catalogue, staged)
        except BaseException as error:
            undo_all(error, undo_steps)
            raise

    def stepper(self, timestep: float) -> PhysxStepper:
        return PhysxStepper(self._scenes, self.current_model())

    @property
    def pushes(self) -> PhysxDisturbances:
        return PhysxDisturbances(self.select, lambda: self._scenes, lambda: self._catalogues)

    @property
    def kicks(self) -> PhysxDisturbances:
        return self.pushes

    @property
    def state_noise(self) -> PhysxDisturbances:
        return self.pushes

    @property
    def diagnostics(self) -> PhysxDiagnostics:
        return PhysxDiagnostics(self._catalogues)

    @property
    def task(self) -> PhysxTaskHooks:
        return PhysxTaskHooks(self.current_model)

    def why_missing(self, capability: str) -> ShiftError:
        return UnsupportedError("simshift cannot change how often a task steps its scene; use the mode 'buffer'")
