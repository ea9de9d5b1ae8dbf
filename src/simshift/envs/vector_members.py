"""The methods and attributes that every vector environment with shifts has, however it was built."""

from collections.abc import Mapping
from typing import Any

from simshift.backends.attachments import WeakLink
from simshift.core.arrays import Bools
from simshift.engine.checkpoint import FORMAT, check_state, load_state, save_state, world_of
from simshift.envs.background import check_idle
from simshift.envs.layer import layers_of, parts_of, shifts_of, stack_of
from simshift.envs.signal_tasks import VectorTask
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError, ShiftWarning, listing, warn
from simshift.spec.shift import ShiftSpec

# A checkpoint of this format also has the key "members", with a checkpoint of each single environment.
_FORMAT_WITH_MEMBERS = 2
# In the checkpoint of a v4 task on the fast path: the number of layers that would run inside single environments.
_MEMBER_LAYERS = "member_layers"
_FORWARDED = (
    *("shifts", "state_dict", "load_state_dict", "max_episode_steps", "dt", "frame_skip"),
    *("get_model", "get_data", "batch", "task", "template"),
    *("envs", "call", "get_attr", "set_attr", "num_processes"),
)


def forwarded(wrapper: Any, name: str) -> Any:
    """Return an attribute of the environments inside a simshift wrapper. Gymnasium's wrappers forward nothing."""
    for inner in stack_of(wrapper.env) if name in _FORWARDED else ():
        if hasattr(inner, name):
            return getattr(inner, name)
    raise AttributeError(f"{type(wrapper).__name__} has no attribute {name!r}")


class WholeStack:
    """Gives a vector environment the labels and checkpoints of its whole stack, including the wrappers around it.

    If one of Gymnasium's vector wrappers is outermost, users can reach these methods only through `unwrapped`.
    """

    # On the innermost environment: the wrapper with shifts that was last built or reset around it.
    _outermost = WeakLink()

    def _link(self: Any) -> None:
        """Let the environments inside this wrapper find it."""
        if isinstance(self.unwrapped, WholeStack):
            self.unwrapped._outermost = WeakLink(self)

    def _whole(self: Any) -> Any:
        outer = getattr(self.unwrapped, "_outermost", self._outermost)()
        return outer if any(layer is self for layer in stack_of(outer)) else self

    @property
    def shifts(self) -> dict[str, ShiftSpec]:
        """The declarations in this environment, by label."""
        whole = self._whole()
        in_members: list[Shift] = (VectorTask(whole).of_members("_all_shifts") or [[]])[0]
        return {shift.label: shift.spec for shift in (*in_members, *shifts_of(whole))}

    def state_dict(self) -> dict[str, Any]:
        """Return the shifts' streams, clocks, draws and histories as plain data."""
        whole = self._whole()
        check_idle(base := whole.unwrapped)
        state, members = save_state(parts_of(whole)), VectorTask(whole).members_have("_load_offered")
        if members is None:
            return {**state, _MEMBER_LAYERS: len(base._own_layers())} if hasattr(base, "_to_members") else state
        return {**state, "format": _FORMAT_WITH_MEMBERS, "members": list(members.call("state_dict"))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the state of an environment with the same shifts, seed and number of worlds."""
        loaded = whole = self._whole()
        check_idle(base := whole.unwrapped)
        members, member_states = VectorTask(whole).members_have("_load_offered"), None
        if isinstance(state, Mapping):
            if hasattr(base, "_to_members") and _MEMBER_LAYERS not in state and "parts" in state:
                base._to_members("This checkpoint")
                self.load_state_dict(state)
                return
            if members is not None and _MEMBER_LAYERS in state:
                state = _with_members(state)
            if state.get("format") == _FORMAT_WITH_MEMBERS:
                member_states, state = state.get("members", []), {**state, "format": FORMAT}
            if isinstance(saved := state.get("parts"), Mapping) and saved.keys() == parts_of(self).keys():
                loaded = self
        parts = parts_of(loaded)
        check_state(parts, state)
        if member_states is not None:
            _load_members(members, member_states)
        load_state(parts, state)
        for layer in layers_of(loaded):
            layer._resume()
        # A wrapper that is not in the checkpoint continues from the loaded clock. Otherwise its first reset would seed
        # the episodes again.
        loaded_clock = layers_of(loaded)[-1]._executor.state.clock if parts else None
        for layer in layers_of(whole)[len(layers_of(loaded)) :] if loaded_clock else ():
            clock = layer._executor.state.clock
            for name in clock.names:
                setattr(clock, name, getattr(loaded_clock, name).copy())

        lacking = [shift.label for shift in shifts_of(whole)[len(shifts_of(loaded)) :]]
        if members is not None and member_states is None:
            lacking += [shift.label for shift in members.get_attr("_all_shifts")[0]]
        if lacking:
            warn(
                ShiftWarning(
                    f"the state holds nothing for the shifts {listing(lacking)}, so they may not resume exactly. "
                    "It was saved without them; save a new one with state_dict()."
                )
            )


def _with_members(state: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint of the fast path into one of single environments."""
    inside, outside = {}, {}
    try:
        for key, part in state["parts"].items():
            depth, _, name = key.partition("|")
            if (beyond := int(depth) - state[_MEMBER_LAYERS]) < 0:
                inside[key] = part
            else:
                outside[f"{beyond}|{name}"] = part
        members = [world_of({"parts": inside}, world) for world in range(len(inside["0|episodes"]["running"]))]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ShiftError("the state is damaged; expected what state_dict returns") from None
    return {"format": _FORMAT_WITH_MEMBERS, "parts": outside, "members": members}


def _load_members(members: Any, states: Any) -> None:
    """Load a state into each single environment, or raise `ShiftError` and load none."""
    count = 0 if members is None else members.num_envs
    if not isinstance(states, list | tuple) or len(states) != count or not count:
        raise ShiftError(f"the state was saved with other worlds: it is not one of {count} single environments")
    members.set_attr("_offered", states)
    for commit in (False, True):
        if message := next(filter(None, members.call("_load_offered", commit=commit)), None):
            raise ShiftError(message)


def pause_worlds(envs: Any, paused: Bools) -> None:
    """On the fast path with autoreset disabled, make `step_running` step exactly the worlds that are not `paused`."""
    layers: list[Any] = layers_of(envs)
    for layer in layers:
        layer._tracker.waiting = paused.copy()
