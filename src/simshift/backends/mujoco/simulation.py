"""One MuJoCo simulation with its fields, nominal values, task and MJCF. The backend and its capabilities share it."""

import os
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import mujoco
import numpy as np

from simshift.backends.bundled import find_parameter
from simshift.backends.mujoco import mocap_gain, selecting, state, versions
from simshift.backends.mujoco.additions import Additions, least_lag
from simshift.backends.mujoco.binding import Details
from simshift.backends.mujoco.conventions import conventions_of
from simshift.backends.mujoco.edit import RECORDS, Edit, Record, record_of, take_nominals
from simshift.backends.mujoco.field_store import BatchStore, FieldStore, ModelStore
from simshift.backends.mujoco.model_owners import ModelOwner, find_owner
from simshift.backends.mujoco.source import Source, replace_model
from simshift.backends.mujoco.table import BINDINGS, FIELDS, LACKING, TOO_NEW, binding_of, stage
from simshift.backends.mujoco.versions import Batch
from simshift.backends.selection import Selection, Write
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError, UnknownParameterError, located
from simshift.spec.validation import plain
from simshift.spec.vocabulary import Parameter

Mjcf: TypeAlias = str | os.PathLike[str] | mujoco.MjSpec
# The key in `Record.derived` of the time constants that actuators had before they got a filter.
_BEFORE_FILTERS = "before filters"


def is_mujoco(sim: Any) -> bool:
    """Return whether `sim` is a MuJoCo simulation, or holds one."""
    if isinstance(sim, mujoco.MjModel | Batch) or isinstance(getattr(sim, "batch", None), Batch):
        return True
    return find_owner(sim) is not None


def find_simulation(sim: Any, data: mujoco.MjData | None, mjcf: Mjcf | None) -> "Simulation":
    """Return the simulation in an `MjModel`, a `Batch` or an unwrapped environment."""
    if not is_mujoco(sim):
        raise ShiftError(f"expected an MjModel, a Batch or an environment with one, got {type(sim).__name__}")
    if data is not None and not (isinstance(sim, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
        raise ShiftError("data must be an MjData, and can be passed only together with an MjModel")
    if isinstance(sim, mujoco.MjModel):
        return Simulation(ModelStore(ModelOwner(SimpleNamespace(model=sim, data=data))), mjcf)
    if isinstance(sim, Batch):
        return Simulation(BatchStore(sim), mjcf)
    if isinstance(getattr(sim, "batch", None), Batch):
        return Simulation(BatchStore(sim.batch), mjcf, sim, getattr(sim, "template", None))
    owner = find_owner(sim)
    assert owner
    return Simulation(ModelStore(owner), mjcf, owner.task, owner.task)


class Simulation:
    """A model's fields, with what is known about where the model came from.

    Args:
        mjcf: The model's source. By default it is taken from `template`.
        task: The object that steps the model, or `None` if the user's own loop does.
        template: The single environment that loaded the model, if there is one.

    Attributes:
        task_pose: The pose that the task's reset starts from, if the task keeps one.
    """

    def __init__(self, store: FieldStore, mjcf: Mjcf | None, task: Any = None, template: Any = None) -> None:
        self.store, self.task = store, task
        origin = mjcf or getattr(template, "fullpath", None) or getattr(template, "build_spec", None)
        self.source = None if origin is None else Source(origin)
        poses: Iterator[Any] = (getattr(template, name, None) for name in ("init_qpos", "initial_qpos"))
        self.task_pose: Floats | None = next((pose for pose in poses if np.shape(pose) == (store.model.nq,)), None)
        self.task_places_bodies = self.task_pose is not None
        gain = (
            mocap_gain.nominal_gain(template)
            if template is not None and not versions.read(store.model, "nactuator")
            else None
        )
        record = self.record
        if gain is not None:
            record.derived.setdefault(mocap_gain.NAME, gain)

    def __getstate__(self) -> dict[str, Any]:
        owner = self.store.owner
        return {**vars(self), "shared": (self.record, owner and owner.data and state.LEDGERS.get(owner.data))}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        record, ledgers = vars(self).pop("shared")
        RECORDS.setdefault(self.store.parameter_holder, record)
        take_nominals(self.record, self.store, FIELDS)
        if ledgers:
            state.LEDGERS.setdefault(self.store.state_holder, ledgers)

    @property
    def record(self) -> Record:
        """The nominal values of the current model. If the task compiles a new model, that model gets a new record."""
        return record_of(self.store, FIELDS)

    @property
    def has_state(self) -> bool:
        """Whether there is an `MjData` or a batch of states in addition to the model."""
        return self.store.owner is None or self.store.owner.data is not None

    @property
    def is_on_warp(self) -> bool:
        """Whether MuJoCo Warp simulates the model."""
        return not isinstance(self.store, ModelStore | BatchStore)

    def parameter(self, param: str) -> Parameter:
        """Return the vocabulary's row for a parameter, or raise `UnknownParameterError`."""
        if isinstance(param, str) and param in LACKING:
            raise UnknownParameterError(f"param: MuJoCo has no {param!r}; {LACKING[param]}")
        if isinstance(param, str) and param in TOO_NEW:
            instead = ", or delay whole control steps with the target 'latency'" * param.endswith("_delay")
            raise UnknownParameterError(
                f"param: {param!r} needs a later MuJoCo than {mujoco.__version__}; upgrade MuJoCo{instead}"
            )
        if param == "actuator_gear" and mocap_gain.NAME in self.record.derived:
            return mocap_gain.PARAMETER
        return find_parameter(param, list(BINDINGS))

    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        """Resolve an address. With `for_writing`, leave out the entities to which the parameter does not apply."""
        parameter, model, record = self.parameter(param), self.store.model, self.record
        binding = binding_of(parameter)
        binding.install(model, record, self.store.num_worlds, self.source)
        conventions = conventions_of(model, record, self.source)
        fixed_damping = np.zeros(versions.read(model, "nactuator"), dtype=bool)
        if for_writing and param in ("actuator_kp", "joint_kp") and conventions.damping_ratio.any():
            fixed_damping = selecting.edited_damping(record, self.store.table("actuator_biasprm"), conventions)
        with located(param):
            return selecting.select(
                model,
                record,
                parameter,
                binding,
                plain(index),
                component,
                for_writing=for_writing,
                source=self.source,
                details=Details(
                    np.zeros(0, dtype=bool), conventions, fixed_damping, not self.is_on_warp, self.is_on_warp
                ),
            )

    def select_bodies(self, index: Any) -> Selection:
        """Resolve the bodies of a push or a kick."""
        try:
            return self.resolve("body_pos", index, None, for_writing=False)
        except ShiftError as error:
            raise ShiftError(str(error).replace("body_pos: index", "params.body", 1)) from None

    def edit(self, worlds: Ints, writes: Sequence[Write] = ()) -> Edit:
        """Return an edit of some worlds with the writes staged. The simulator is unchanged until its `commit`."""
        edit = Edit(self.store, self.record, worlds)
        return stage(edit, writes) if writes else edit

    def recompile(self, needs: Additions) -> None:
        """Compile the task's model again with these additions, or raise the error that says how the user can."""
        task, model, record = self.store.owner and self.task, self.store.model, self.record
        # A task's model can be replaced. A model that the user holds cannot, because the user would not notice.
        is_replaceable = hasattr(task, "fullpath") or hasattr(task, "build_spec")
        fresh = self.source and is_replaceable and self.source.recompiled(model, needs)
        if not fresh:
            raise needs.error(model)
        replace_model(task, fresh)
        RECORDS[fresh] = record
        for actuator in needs.filters:
            time_constants = record.nominal["actuator_dynprm"][:, actuator, 0]
            record.derived.setdefault(_BEFORE_FILTERS, {})[actuator] = time_constants.copy()
            time_constants[...] = least_lag(fresh)

    def drop_added_filters(self) -> None:
        """Compile the task's model without the filters that a lag has added. Their shortest lag is not exactly 0."""
        record = self.record
        if _BEFORE_FILTERS in record.derived and self.source is not None:
            fresh = self.source.recompiled(self.store.model, Additions(), drops_filters=True)
            if fresh is not None:
                replace_model(self.task, fresh)
                RECORDS[fresh] = record
                for actuator, time_constants in record.derived.pop(_BEFORE_FILTERS).items():
                    record.nominal["actuator_dynprm"][:, actuator, 0] = time_constants
