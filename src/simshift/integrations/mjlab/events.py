"""`add_shifts`: two event terms that run a `Randomizer` on mjlab's simulation."""

import copy
import os
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import torch
import warp as wp
from mjlab.managers.event_manager import EventTermCfg

from simshift.adapters.mujoco_warp import MujocoWarpAdapter
from simshift.backends.mujoco_warp.field_store import PER_WORLD
from simshift.backends.warp.arrays import GraphReplay
from simshift.curricula.base import Curriculum
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.integrations.mjlab.conflicts import Conflicts
from simshift.integrations.mjlab.names import without_prefix
from simshift.randomizer import Randomizer, loop_of
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, UnsupportedError, unknown
from simshift.spec.validation import check_seed

RESET_TERM, STEP_TERM = "simshift", "simshift_step"
Objective = str | Callable[[Any], Any]


def add_shifts(
    env_cfg: Any,
    shifts: ShiftsLike | FilePath | Curriculum,
    seed: int | None = 0,
    *,
    entity: str | None = None,
    objective: Objective = "return",
) -> Any:
    """Return a copy of an mjlab task's configuration, in which each world draws these shifts at every reset.

    Args:
        env_cfg: A `ManagerBasedRlEnvCfg`.
        shifts: `ShiftSpec` objects, their dict form, the path of a shift file, or a curriculum such as `ADR`.
        seed: World `i` draws what a single environment with this seed draws after `reset(seed=seed + i)`.
        entity: An entity of the scene, such as `"robot"`, whose names lose their prefix. A shift file for the robot's
            own MJCF then works as it is, with the same draws. By default, a name is `robot/trunk` or the like.
        objective: How a curriculum scores an episode: `"return"`, `"length"`, or a function that takes the
            environment at the end of a step and returns a tensor with a number for each world.

    Raises:
        ShiftError: A shift is invalid. Names are checked when the environment is built.
    """
    if not isinstance(getattr(env_cfg, "events", None), dict):
        raise ShiftError(f"expected a ManagerBasedRlEnvCfg, as load_env_cfg returns; got {type(env_cfg).__name__}")
    if env_cfg.events.get(RESET_TERM) is not None:
        raise ShiftError("this configuration has shifts already; give all shifts to one call of add_shifts")
    if entity is not None and entity not in env_cfg.scene.entities:
        raise ShiftError(unknown("entity", entity, env_cfg.scene.entities))
    if not (callable(objective) or objective in ("return", "length")):
        raise ShiftError(f"objective must be 'return', 'length' or a function of the environment, got {objective!r}")
    term: type = ShiftsTerm
    if isinstance(shifts, Curriculum):
        # mjlab copies a term's parameters and saves them as YAML. A class passes through both as it is.
        term = type(
            term.__name__,
            (term,),
            {"curriculum": shifts, "objective": staticmethod(objective) if callable(objective) else objective},
        )
        shifts = shifts.shifts
    checked = check_shifts(given_shifts(shifts), check_seed(seed))
    for shift in checked:
        if shift.is_signal and not getattr(shift.params, "optional", False):
            raise UnsupportedError(
                f"{shift.title} acts on a signal, which mjlab's events cannot reach. Use the 'noise' and the delays of "
                "mjlab's observation terms and actuators. Leave this shift out, or load its file with "
                'load_shifts(..., unsupported="skip")'
            )
    params = {"shifts": [shift.spec.to_dict() for shift in checked], "seed": seed, "entity": entity}
    terms = {
        RESET_TERM: EventTermCfg(func=term, mode="reset", params=params),
        STEP_TERM: EventTermCfg(func=step_shifts, mode="step"),
    }
    result = copy.deepcopy(env_cfg)
    result.events.update(terms)
    return result


def _term_of(env: Any) -> "ShiftsTerm":
    try:
        return env.unwrapped.event_manager.get_term_cfg(RESET_TERM).func
    except (AttributeError, ValueError):
        raise ShiftError("expected an mjlab environment that was built from the result of add_shifts") from None


def randomizer_of(env: Any) -> Randomizer:
    """Return the `Randomizer` of an environment with shifts, to read its `values` or to save its `state_dict`."""
    return _term_of(env).randomizer


def step_shifts(env: Any, env_ids: None) -> None:
    """The event after the physics of each step."""
    _term_of(env).after_physics()


class ShiftsTerm:
    """The event at each reset. mjlab builds it before any event runs, so the nominal values are the compiled ones."""

    curriculum: Curriculum | None = None
    objective: Objective = "return"

    def __init__(self, cfg: EventTermCfg, env: Any) -> None:
        self._env, sim, params = env, env.sim, cfg.params
        named = without_prefix(sim.mj_model, params["entity"])
        arrays = {field: getattr(sim.wp_model, field) for field in PER_WORLD if hasattr(mujoco.MjModel, field)}
        with wp.ScopedDevice(sim.wp_device):
            adapter = MujocoWarpAdapter(sim.wp_model, sim.wp_data, mj_model=named)
            self.randomizer = (
                self.curriculum.randomizer(adapter, seed=params["seed"])
                if self.curriculum
                else Randomizer(adapter, params["shifts"], params["seed"])
            )
        # mjlab's Torch views and graphs still refer to the arrays that all worlds shared.
        replaced = tuple(field for field, array in arrays.items() if getattr(sim.wp_model, field) is not array)
        sim.expand_model_fields(replaced or ("body_gravcomp",))

        self._loop = loop = loop_of(self.randomizer)
        self._conflicts: Conflicts | None = Conflicts(env, loop.executor, (RESET_TERM, STEP_TERM))
        self._mask = wp.zeros(env.num_envs, dtype=wp.bool, device=sim.wp_device)
        self._chosen = wp.to_torch(self._mask)
        self._totals = torch.zeros(env.num_envs, device=env.device)
        self._has_ended = torch.zeros_like(self._chosen)
        self._graphs: dict[str, tuple[int, GraphReplay]] = {}
        self._has_begun = False
        # Each process of a run on several GPUs has its own worlds.
        first_world = int(os.environ.get("RANK", 0)) * env.num_envs
        self._first_seed = params["seed"] + first_world if first_world and params["seed"] is not None else None

    def __call__(self, env: Any, env_ids: torch.Tensor, **params: Any) -> None:
        if self._conflicts:
            self._conflicts.before_first_draw()
        self._chosen.zero_()
        self._chosen[env_ids] = True
        if self.curriculum:
            self._report(self.curriculum)
        with wp.ScopedDevice(env.sim.wp_device):
            seed, self._first_seed = self._first_seed, None
            if self.curriculum or seed is not None:
                self._begin(seed)
            else:
                self._replay(self._begin)
        self._has_begun = True
        if self._conflicts:
            self._conflicts.after_first_draw()

    def reset(self, env_ids: torch.Tensor | None = None) -> None:
        """mjlab calls this after all events of a reset."""
        conflicts, self._conflicts = self._conflicts, None
        if conflicts:
            conflicts.after_first_reset()

    def _begin(self, seed: int | None = None) -> None:
        data = self._env.sim.wp_data
        placed = [
            (array, wp.clone(array)) for array in (data.qpos, data.qvel) if self._loop.executor.plan.state_parameters
        ]
        self.randomizer.resample(self._mask, seed=seed)
        # A shift of the start state acts on top of where the task's events have put the robot.
        for array, values in placed:
            wp.copy(array, values)
        self.randomizer.after_reset(self._mask)
        self._prepare_step()

    def _prepare_step(self) -> None:
        self.randomizer.step(self._mask)

    def after_physics(self) -> None:
        """Prepare the next step of the worlds that go on. The others get theirs at their reset."""
        env = self._env
        if not self._has_begun:
            raise ShiftError("nothing has been drawn yet; call the environment's reset() before its first step()")
        if self.curriculum:
            if callable(self.objective):
                self._totals[:] = self.objective(env)
            else:
                self._totals += env.reward_buf if self.objective == "return" else 1.0
            self._has_ended |= env.reset_buf
        torch.logical_not(env.reset_buf, out=self._chosen)
        with wp.ScopedDevice(env.sim.wp_device):
            self._replay(self._prepare_step)

    def _report(self, curriculum: Any) -> None:
        """Score the episodes that have ended. One that a reset cuts short does not count."""
        ended = np.flatnonzero((self._has_ended & self._chosen).cpu().numpy())
        if len(ended):
            curriculum.report(ended, self._totals.cpu().numpy()[ended])
        self._has_ended &= ~self._chosen
        self._totals.masked_fill_(self._chosen, 0.0)
        self._env.extras.setdefault("log", {}).update(getattr(curriculum, "logs", dict)())

    def _replay(self, work: Callable[[], None]) -> None:
        """Run kernels as one graph where that is possible. A graph is outdated once mjlab replaces an array."""
        sim, name = self._env.sim, work.__name__
        if not (self._loop.runs_on_device and (sim.use_cuda_graph or sim.wp_device.is_cpu)):
            work()
            return
        if self._graphs.get(name, (None,))[0] != len(sim.expanded_fields):
            self._graphs[name] = len(sim.expanded_fields), GraphReplay(sim.wp_device, work)
        self._graphs[name][1]()
