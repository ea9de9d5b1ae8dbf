"""The capabilities of the PhysX backend."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simshift.backends.capabilities import Diagnostics, Noise, TaskHooks
from simshift.backends.kicks import why_kick_is_inert
from simshift.backends.physx import materials, selecting, staging, state
from simshift.backends.physx.catalogue import Catalogue
from simshift.backends.physx.table import TABLE
from simshift.backends.selection import Selection, ValueRange, Write
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, warn


class PhysxDiagnostics(Diagnostics):
    """Checks shifts on the scenes that these catalogues describe."""

    def __init__(self, catalogues: list[Catalogue]) -> None:
        self._catalogues = catalogues

    def diagnose(self, value_ranges: Sequence[ValueRange]) -> list[str | None]:
        driven = selecting.driven_joints(self._catalogues, value_ranges)
        return [selecting.why_inert(value_range, driven) for value_range in value_ranges]

    def reserve(self, demands: Sequence[tuple[Selection, float, bool]]) -> None:
        originals = {material for catalogue in self._catalogues for material in catalogue.own_materials.values()}
        material_demands = [demand for demand in demands if TABLE[demand[0].parameter.name].field == "material"]
        materials.check_demand(
            material_demands,
            np.stack([catalogue.nominal["material"] for catalogue in self._catalogues]),
            len(originals),
        )

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        for world, staged in zip(worlds, staging.stage(self._catalogues, worlds, writes), strict=True):
            staging.check(self._catalogues[world], staged, live=False)


class PhysxTaskHooks(TaskHooks):
    """Notices when an environment replaces its scene, or the entities in it."""

    def __init__(self, current_catalogues: Callable[[], list[Catalogue]]) -> None:
        self._current_catalogues = current_catalogues

    def current_model(self) -> object:
        return self._current_catalogues()


class PhysxDisturbances:
    """Implements the capabilities `Pushes`, `Kicks` and `StateNoise`.

    The scenes and catalogues are given as functions, because an environment may replace them.
    """

    def __init__(
        self,
        select: Callable[[str, Any], Selection],
        scenes: Callable[[], list[Any]],
        catalogues: Callable[[], list[Catalogue]],
    ) -> None:
        self._select, self._scenes, self._catalogues = select, scenes, catalogues

    def apply_force(self, body: Any, force: Floats) -> None:
        """Apply a lasting force, in N, to some bodies in all worlds. This is for direct calls by the user."""
        vector = np.asarray(force, dtype=np.float64)
        if vector.shape != (3,) or not np.isfinite(vector).all():
            raise ShiftError(f"a force is three finite numbers, in N; got {force!r}")
        bodies = self.select_bodies(body)
        for warning in bodies.warnings:
            warn(warning)
        # Each body keeps its own force, so each body is a separate source. The user may replace a force before any step
        # has applied it, so `resumed` turns that warning off.
        for scene, catalogue in zip(self._scenes(), self._catalogues(), strict=True):
            for position, name in zip(bodies.entities, bodies.names, strict=True):
                held = [catalogue.parts["body"][position]]
                state.HeldForces.of(scene).hold(f"apply_force|{name}", held, vector, resumed=True)

    def inject_state_noise(self, rng: np.random.Generator, q_sigma: float, v_sigma: float, scale: float = 1.0) -> None:
        """Add noise from a generator to all worlds. This is for direct calls by the user."""
        for catalogue in self._catalogues():
            size = state.count_dofs(catalogue)
            state.perturb(catalogue, *(rng.normal(0.0, sigma * abs(scale), size) for sigma in (q_sigma, v_sigma)))

    def _bodies(self, world: int, selection: Selection) -> list[Any]:
        return [self._catalogues()[world].parts["body"][position] for position in selection.entities]

    def select_bodies(self, index: Any) -> Selection:
        return self._select("body_mass", index)

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        return str(bodies.warnings[0]) if bodies.warnings else None

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        for world, force in zip(worlds, forces, strict=True):
            state.HeldForces.of(self._scenes()[world]).hold(source, self._bodies(world, bodies), force, resumed=applied)

    def select_kicked(self, index: Any) -> Selection:
        return self.select_bodies(index)

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        gains = [state.gains_of(*named) for named in zip(self._bodies(0, bodies), bodies.names, strict=True)]
        return self.diagnose_push(bodies, directions) or why_kick_is_inert(bodies, np.concatenate(gains), directions)

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        for world, velocity in zip(worlds, velocities, strict=True):
            state.kick(self._bodies(world, bodies), velocity)

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        size = state.count_dofs(self._catalogues()[0])
        moves, speeds = noise.normal(size) * q_sigma[:, None], noise.normal(size, 1) * v_sigma[:, None]
        for row, world in enumerate(worlds):
            state.perturb(self._catalogues()[world], moves[row], speeds[row])
