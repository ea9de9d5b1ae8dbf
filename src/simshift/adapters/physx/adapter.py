"""The adapter for SAPIEN's scenes."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simshift.adapters.base import Noise
from simshift.adapters.kicks import why_kick_is_inert
from simshift.adapters.physx import materials, selecting, staging, state
from simshift.adapters.physx.catalogue import Catalogue, catalogue_of
from simshift.adapters.physx.motion import PhysxMotion
from simshift.adapters.physx.table import PARTS, TABLE
from simshift.adapters.selecting_adapter import SelectingAdapter
from simshift.adapters.selection import Reach, Selection, Write
from simshift.adapters.undo import take_back
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, listing, warn
from simshift.spec.vocabulary import Parameter


def _scenes_of(sim: Any) -> list[Any]:
    """Return the scene, the list of scenes, or the one scene that an environment holds. Otherwise none."""
    kind = sys.modules["sapien"].pysapien.Scene
    if isinstance(sim, kind):
        return [sim]
    if isinstance(sim, list | tuple):
        return list(sim) if all(isinstance(item, kind) for item in sim) else []
    if isinstance(getattr(sim, "scene", None), kind):
        return [sim.scene]
    held = {id(value): value for value in getattr(sim, "__dict__", {}).values() if isinstance(value, kind)}
    return list(held.values()) if len(held) == 1 else []


def _in_use(catalogue: Catalogue, staged: staging.Staged) -> staging.Staged:
    """Return the present values of the parts that are about to be written."""
    present = {field: np.full_like(values, np.nan) for field, values in staged.items()}
    for field, values in staged.items():
        parts = np.flatnonzero(~np.isnan(values).all(axis=1))
        present[field][parts] = catalogue.read(field, parts)
    return present


class PhysxAdapter(SelectingAdapter):
    """Shifts PhysX, through SAPIEN on the CPU.

    Args:
        sim: A `sapien.Scene`; a list of scenes with the same entities, one for each world; or an environment
            that holds a scene. An environment may replace its scene, or the entities in it, at reset.

    On a list of scenes, `read` has a leading world axis and `set_param` writes all worlds.
    """

    situational = frozenset(
        {"actuator_force_limit", "dof_velocity_limit", "geom_restitution", "joint_limit_lower", "joint_limit_upper"}
    )

    def __init__(self, sim: Any, data: Any = None) -> None:
        sim = getattr(sim, "unwrapped", sim)
        if not self.accepts(sim):
            raise ShiftError(f"expected a sapien.Scene, a list of them or an environment with one, got {sim!r}")
        if data is not None:
            raise ShiftError("a SAPIEN scene holds its own state; leave 'data' out")
        self._sim = tuple(sim) if isinstance(sim, list) else sim
        self.num_worlds = len(_scenes_of(sim))
        if len(set(map(id, _scenes_of(sim)))) < self.num_worlds:
            raise ShiftError("the list holds one scene twice; build a scene for each world")
        self.batched = isinstance(sim, list | tuple)
        self._catalogues: list[Catalogue] = []
        self.current_model()

    @staticmethod
    def accepts(sim: Any) -> bool:
        """Whether `sim` is, or holds, SAPIEN's scenes."""
        return bool(_scenes_of(sim))

    def current_model(self) -> list[Catalogue]:
        self._scenes = _scenes_of(self._sim)
        catalogues = [catalogue_of(scene) for scene in self._scenes]
        if catalogues and catalogues != self._catalogues:
            for world, catalogue in enumerate(catalogues):
                if catalogue.names != catalogues[0].names:
                    ours, first = ([*it.names["body"], *it.names["joint"]] for it in (catalogue, catalogues[0]))
                    raise ShiftError(
                        f"all scenes must have the same bodies, shapes and joints in the same order, but scene {world} "
                        f"has {len(catalogue.names['shape'])} shapes and {listing(ours)}, "
                        f"and scene 0 has {len(catalogues[0].names['shape'])} and {listing(first)}"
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

    def _select(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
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

    def diagnose(self, reaches: Sequence[Reach]) -> list[str | None]:
        driven = selecting.driven_joints(self._catalogues, reaches)
        return [selecting.why_inert(reach, driven) for reach in reaches]

    def reserve(self, demands: Sequence[tuple[Selection, float, bool]]) -> None:
        own = {material for catalogue in self._catalogues for material in catalogue.own_materials.values()}
        ours = [demand for demand in demands if TABLE[demand[0].parameter.name].field == "material"]
        materials.check_demand(ours, np.stack([it.nominal["material"] for it in self._catalogues]), len(own))

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        for world, staged in zip(worlds, staging.stage(self._catalogues, worlds, writes), strict=True):
            staging.check(self._catalogues[world], staged, live=False)

    def write(self, worlds: Ints, writes: Sequence[Write]) -> None:
        edits = list(zip(worlds, staging.stage(self._catalogues, worlds, writes), strict=True))
        for world, staged in edits:
            staging.check(self._catalogues[world], staged, live=True)
        undoing = []
        try:
            for world, staged in edits:
                catalogue = self._catalogues[world]
                undoing.append(partial(staging.commit, catalogue, _in_use(catalogue, staged)))
                staging.commit(catalogue, staged)
        except BaseException as error:
            take_back(error, undoing)
            raise

    def motion(self, timestep: float) -> PhysxMotion:
        return PhysxMotion(self._scenes, self.current_model())

    def apply_force(self, body: Any, force: Floats) -> None:
        vector = np.asarray(force, dtype=np.float64)
        if vector.shape != (3,) or not np.isfinite(vector).all():
            raise ShiftError(f"a force is three finite numbers, in N; got {force!r}")
        bodies = self.select_bodies(body)
        for warning in bodies.warnings:
            warn(warning)
        # Each body keeps its own force, so each is a source. Replacing one that was never felt is no mistake here.
        for scene, catalogue in zip(self._scenes, self._catalogues, strict=True):
            for position, name in zip(bodies.entities, bodies.names, strict=True):
                held = [catalogue.parts["body"][position]]
                state.HeldForces.of(scene).hold(f"apply_force|{name}", held, vector, resumed=True)

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        if not all(0 <= sigma < np.inf for sigma in (q_sigma, v_sigma, abs(scale))):
            raise ShiftError(f"sigmas must be finite and at least 0, got {q_sigma} and {v_sigma} times {scale}")
        for catalogue in self.current_model():
            size = state.count_dofs(catalogue)
            state.perturb(catalogue, *(rng.normal(0.0, sigma * abs(scale), size) for sigma in (q_sigma, v_sigma)))

    def _bodies(self, world: int, selection: Selection) -> list[Any]:
        return [self._catalogues[world].parts["body"][position] for position in selection.entities]

    def select_bodies(self, index: Any) -> Selection:
        return self.select("body_mass", index)

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        return str(bodies.warnings[0]) if bodies.warnings else None

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        for world, force in zip(worlds, forces, strict=True):
            state.HeldForces.of(self._scenes[world]).hold(source, self._bodies(world, bodies), force, resumed=applied)

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        gains = [state.gains_of(*named) for named in zip(self._bodies(0, bodies), bodies.names, strict=True)]
        return self.diagnose_push(bodies, directions) or why_kick_is_inert(bodies, np.concatenate(gains), directions)

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        for world, velocity in zip(worlds, velocities, strict=True):
            state.kick(self._bodies(world, bodies), velocity)

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        size = state.count_dofs(self._catalogues[0])
        moves, speeds = noise.normal(size) * q_sigma[:, None], noise.normal(size, lane=1) * v_sigma[:, None]
        for row, world in enumerate(worlds):
            state.perturb(self._catalogues[world], moves[row], speeds[row])
