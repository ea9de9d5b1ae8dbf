"""The vector environment for tasks that cannot run on `mujoco.batch`. It is made of single environments."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import TimeLimit

from simshift.core.arrays import Bools, Floats, Ints
from simshift.envs import background
from simshift.envs.autoreset import check_none_waiting, refuse_torchrl
from simshift.envs.divergence import copied
from simshift.envs.layer import Options, stack_of
from simshift.envs.resets import check_open, check_world, reset_mask, world_seeds
from simshift.envs.sending import Sending, Step
from simshift.envs.signal_tasks import VectorTask
from simshift.envs.vector_members import WholeStack
from simshift.envs.workers.members import Members
from simshift.envs.workers.proxies import is_constant, is_data
from simshift.envs.workers.shares import Shares, is_made_of_arrays
from simshift.envs.workers.trial import Trial
from simshift.envs.wrapper import ONLY_WORLD
from simshift.spec.errors import ShiftError


class FallbackVectorEnv(SyncVectorEnv, Sending, WholeStack):
    """A `SyncVectorEnv` with the members of `RobustVectorEnv`. It checks each call before it changes any world.

    If the first steps show that it pays off, most of the single environments then move to worker processes.

    Args:
        most_processes: The limit on the number of processes, this one included.
        arguments: What the makers give to every task.
    """

    envs: list[Any]
    # The trial lasts until the number of processes is decided. There are shares only if that number is above 1.
    _trial: Trial | None = None
    _shares: Shares | None = None
    _most_processes = 1
    _seed: int | None = None

    def __init__(
        self,
        makers: Sequence[Callable[[], Any]],
        autoreset_mode: AutoresetMode,
        most_processes: int = 1,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        trial = Trial(len(makers), most_processes, arguments or {})
        with trial.watching("build"):
            super().__init__(makers, autoreset_mode=autoreset_mode)
        self.envs, self._trial = Members(self.envs), trial
        # A first reset of only some worlds shows zeros for the others.
        nobody = np.zeros(self.num_envs, dtype=bool)
        self._continue_from(self._observations, nobody, nobody)

    def _continue_from(self, observations: Any, was_reset: Bools, waiting: Bools) -> None:
        self._observations, self._was_reset, self._autoreset_envs = copied((observations, was_reset, waiting))
        self._env_obs = list(iterate(self.observation_space, copied(observations)))

    @property
    def _members(self) -> list[Any]:
        return self.envs.unnoticed() if isinstance(self.envs, Members) else self.envs

    @property
    def num_processes(self) -> int:
        """The number of processes that step the worlds, this one included. It is 1 during the first three steps."""
        return len(self._shares or [None])

    @property
    def max_episode_steps(self) -> int | None:
        """The number of steps after which an episode is truncated."""
        limits = [layer._max_episode_steps for layer in stack_of(self.envs[0]) if isinstance(layer, TimeLimit)]
        return min(limits, default=None)

    @property
    def dt(self) -> Floats | None:
        """The length of a control step in each world, in seconds, or `None` if it is unknown."""
        return VectorTask(self).control_steps(infer=True)

    @property
    def frame_skip(self) -> Ints | None:
        """The number of physics steps in each world's control step, or `None` if it is unknown."""
        counts = VectorTask(self).of_members("frame_skip") or VectorTask(self).of_members("n_substeps")
        return None if counts is None else np.array(counts)

    def get_model(self, world: int) -> Any:
        """Return a copy of one world's MuJoCo model, with its shifted values."""
        check_open(self)
        return self._map(_model_of, {check_world(world, self.num_envs): ()}, {})[0]

    def get_data(self, world: int) -> Any:
        """Return a copy of one world's MuJoCo state, with all derived quantities computed."""
        check_open(self)
        return self._map(_data_of, {check_world(world, self.num_envs): ()}, {})[0]

    def map_members(self, function: Callable[..., Any], **kwargs: Any) -> list[Any]:
        """Return `function(member, **kwargs)` for each single environment. It runs in the member's process."""
        return self._map(function, dict.fromkeys(range(self.num_envs), ()), kwargs)

    def _map(self, function: Callable[..., Any], calls: dict[int, Any], kwargs: Any, copies: bool = True) -> list[Any]:
        background.check_idle(self)
        if self._shares:
            return self._shares.map(function, calls, kwargs, copies=copies)
        members = self._members
        return [function(members[world], *args, **kwargs) for world, args in calls.items()]

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each single environment, or read its attribute."""
        calls = dict.fromkeys(range(self.num_envs), (name, *args))
        results = tuple(self._map(_call, calls, kwargs, copies=name in _READ_BY_SIMSHIFT))
        if self._trial and not (is_data((args, kwargs)) and (name in _READ_BY_SIMSHIFT or is_constant(results))):
            self._trial = None
        return results

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each single environment, to one value or to each value of a list."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"a list of values needs {self.num_envs} entries, one for each world; got {len(values)}")
        self._map(_set, {world: (name, value) for world, value in enumerate(values)}, {})
        if self._trial and not (name in _SET_BY_SIMSHIFT or is_constant(tuple(values))):
            self._trial = None

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of `options["reset_mask"]`. `options["shifts"]` pins draws."""
        check_open(self)
        refuse_torchrl(self.autoreset_mode)
        mask, seeds = reset_mask(options, self.num_envs), world_seeds(seed, self.num_envs)
        # SyncVectorEnv removes the mask from the dict that it is given, so pass a copy.
        options = {**(options or {}), "reset_mask": mask} if options else None
        if options and isinstance(pins := options.get("shifts"), Mapping):
            options["shifts"] = {label: _as_array(values) for label, values in pins.items()}
            self._map(_check_pins, dict.fromkeys(mask.nonzero()[0].tolist(), (options["shifts"],)), {})
        if self._shares:
            info = self._merged_info(self._shares.reset(seeds, options, mask))
            self._autoreset_envs[mask], result = False, (copied(self._observations), info)
        else:
            with self._in_this_process("reset"):
                result = super().reset(seed=seeds, options=options)
        self._was_reset |= mask
        return result

    def step(self, actions: Any) -> Step:
        """Step all worlds, and reset those that are due under the autoreset mode."""
        check_open(self)
        if not self._was_reset.all():
            raise gymnasium.error.ResetNeeded("call reset() on all worlds before the first step()")
        check_none_waiting(self.autoreset_mode, self._autoreset_envs)
        if self.action_space.shape and len(actions) != self.num_envs:
            raise ValueError(f"actions must have shape {self.action_space.shape}, got {np.shape(actions)}")
        if self._shares:
            return self._merged_step(self._shares.step(actions, self._autoreset_envs))
        if (trial := self._trial) and (count := trial.verdict()):
            self._trial = None
            if count > 1 and self._can_move():
                return self._move_to_workers(count, actions, min(trial.seconds))
        with self._in_this_process("step") if self._trial else nullcontext():
            return super().step(actions)

    @contextmanager
    def _in_this_process(self, call: str) -> Iterator[None]:
        members, self.envs = self.envs, self._members
        try:
            with self._trial.watching(call) if self._trial else nullcontext():
                yield
        finally:
            self.envs = members

    def _can_move(self) -> bool:
        """Whether nothing in this process is tied to the members."""
        return (
            isinstance(self.envs, Members)
            and not (self.envs.is_exposed or self.render_mode or self.envs[0]._sampled_labels)
            and all(map(is_made_of_arrays, (self.single_observation_space, self.single_action_space)))
        )

    def _move_to_workers(self, count: int, actions: Any, usual_seconds: float) -> Step:
        shares = Shares(self, count)
        results, is_usable = shares.first_step(actions, self._autoreset_envs, usual_seconds)
        self._observations = shares.observations
        step = self._merged_step(results)
        if is_usable:
            assert isinstance(self.envs, Members)
            self._shares = shares
            self.envs.take_proxies(shares.members())
        else:
            self._continue_from(self._observations, self._was_reset, self._autoreset_envs)
        return step

    def _merged_info(self, results: list[Any]) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for result in results:
            for entries, world in result[0]:
                info = self._add_info(info, entries, world)
        return info

    def _merged_step(self, results: list[Any]) -> Step:
        rewards, terminated, truncated = (np.concatenate([result[at] for result in results]) for at in (1, 2, 3))
        self._autoreset_envs = terminated | truncated
        return copied(self._observations), rewards, terminated, truncated, self._merged_info(results)

    def close_extras(self, **kwargs: Any) -> None:
        """Close the single environments, and end the workers."""
        background.stop(self)
        if self._shares:
            self._shares.close()
        else:
            super().close_extras(**kwargs)

    def __getstate__(self) -> dict[str, Any]:
        background.check_idle(self)
        state = {key: value for key, value in vars(self).items() if key not in ("_shares", "_trial")}
        state |= {"envs": self._members, "_most_processes": self._trial.most_processes if self._trial else 1}
        if self._shares:
            observations = copied(self._observations)
            state |= {"_observations": observations, "_env_obs": list(iterate(self.observation_space, observations))}
            state["_most_processes"] = self.num_processes
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.envs, self._trial = Members(self.envs), Trial(self.num_envs, self._most_processes, {})


# simshift keeps no object that it gets or gives under these names, so they do not tie the members to this process.
_READ_BY_SIMSHIFT = ("_all_shifts", "_draw_facts", "_draws", "_sampled_labels", "state_dict", "shifts")
_SET_BY_SIMSHIFT = ("_curriculum_labels", "_offered", "_planned_draws")


def _call(member: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    found = member.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def _set(member: Any, name: str, value: Any) -> None:
    member.set_wrapper_attr(name, value)


def _check_pins(member: Any, pins: Any) -> None:
    member._take_pins({"shifts": pins}, ONLY_WORLD)


def _mujoco_of(member: Any) -> Any:
    from simshift.backends.mujoco.model_owners import find_owner

    if (owner := find_owner(member.unwrapped)) is None:
        raise ShiftError(f"{type(member.unwrapped).__name__} has no MuJoCo model; its worlds are in unwrapped.envs")
    return owner


def _model_of(member: Any) -> Any:
    return copy.copy(_mujoco_of(member).model)


def _data_of(member: Any) -> Any:
    import mujoco

    owner = _mujoco_of(member)
    data = copy.copy(owner.data)
    mujoco.mj_forward(owner.model, data)
    return data


def _as_array(pin: Any) -> Any:
    """Convert a pin once, so that each world only picks its row. The worlds reject a pin that is not numeric."""
    with suppress(TypeError, ValueError):
        return np.asarray(pin, dtype=np.float64)
    return pin
