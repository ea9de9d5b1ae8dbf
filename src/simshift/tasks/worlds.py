"""`Worlds`: the interface through which a task reads and writes a `mujoco.batch.Batch`."""

from typing import Any

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.stability import BatchWatch
from simshift.backends.mujoco.versions import DATA_FIELDS
from simshift.core.arrays import Floats, Ints
from simshift.spec.capacity import check_memory
from simshift.spec.errors import ShiftError, unknown
from simshift.tasks import forks
from simshift.tasks.contact_forces import ContactForces, PluginForces, model_with_plugin, suits_plugin
from simshift.tasks.own_parameters import OwnParameters

_NEEDS_OWN_DATA = versions.bit("mjENBL_SLEEP") | versions.bit("mjENBL_IPC")
# Measured sizes in bytes for each world. The first is for its generator, clocks and draws. The second is for an MjData
# without its arrays.
_BOOKKEEPING_BYTES, _MJDATA_BYTES = 3_000, 170_000
# MuJoCo fills these fields only in mj_rnePostConstraint, which a Batch does not run.
_POST_CONSTRAINT = ("cfrc_ext", "cfrc_int", "cacc")


def _keeps_data(model: mujoco.MjModel, contact_forces: bool) -> bool:
    """Whether each world needs a whole `MjData` of its own."""
    return contact_forces or bool(model.opt.enableflags & _NEEDS_OWN_DATA) or model.nplugin > 0


def _plugin_source(task: Any) -> str | None:
    """Return the MJCF of one of Gymnasium's tasks that needs forces. A user's task may read each world's contacts."""
    is_stock = task.needs_contact_forces and type(task).__module__.startswith("simshift.tasks.gymnasium.")
    return task.template.fullpath if is_stock and not _keeps_data(task.model, False) else None


def check_room(task: Any, count: int) -> None:
    """Raise `ShiftError` if `count` worlds do not fit in memory."""
    model = task.model
    contact_forces = task.needs_contact_forces and not suits_plugin(model, _plugin_source(task))
    each = _BOOKKEEPING_BYTES + 8 * mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
    if _keeps_data(model, contact_forces):
        each += _MJDATA_BYTES + mujoco.MjData(model).nbuffer
    check_memory(f"{count:,} worlds", count * each, "use fewer")


class Worlds:
    """`MjData`'s fields as attributes, each with a leading world axis.

    State fields such as `qpos` and `ctrl` can be written. As after `mj_step`, derived fields such as
    `xpos` describe the state before the last physics step. During a task's `reset`, they are computed from
    the state that it has written so far.
    """

    # The worlds that are being reset while the task's `reset` runs. Otherwise it is `None`.
    _resetting: Ints | None = None
    # The actions as the policy returned them, if shifts have changed them on their way to the task.
    policy_actions: np.ndarray | None = None
    own_parameters: OwnParameters

    def __init__(self, task: Any, count: int, threads: int | None) -> None:
        model, contact_forces = task.model, task.needs_contact_forces
        with_plugin = model_with_plugin(model, _plugin_source(task))
        try:
            self.batch = (
                versions.CachingBatch(model, count, threads or 0, _keeps_data(model, contact_forces))
                if with_plugin is None
                else versions.ForceBatch(model, with_plugin, count, threads or 0)
            )
        except (MemoryError, mujoco.FatalError) as error:
            raise ShiftError(f"MuJoCo has no memory for {count:,} worlds ({error}); use fewer") from None
        forks.watch(self.batch)
        if count > 1:
            versions.mention_slow_batch()
        self.model = self.batch.get_model(0)
        self.frame_skip = np.full(count, task.frame_skip)
        self._outputs: list[str] = []
        self._watch = BatchWatch(self.batch)
        self._forces: ContactForces | PluginForces | None = None
        if contact_forces:
            self._forces = ContactForces(self.batch, self.model) if with_plugin is None else PluginForces(self.batch)
            self.cfrc_ext = self._forces.values
        self.batch.reset()
        self._default_state = self.batch.state[0].copy()
        self._resets_by_copy = not (self.batch.persistent or model.nmocap or versions.read(model, "nplastic"))
        self._constants: dict[str, np.ndarray] = {}

    @property
    def _is_shared(self) -> bool:
        """Whether other code may read derived fields from the batch."""
        return self.batch.persistent or bool(getattr(self.batch, "_bound", True))

    def __getattr__(self, field: str) -> np.ndarray:
        if field in _POST_CONSTRAINT:
            raise ShiftError(
                f"a Batch leaves {field!r} at zero. For 'cfrc_ext', set needs_contact_forces = True "
                "on the task; otherwise add a sensor to the model"
            )
        if field not in DATA_FIELDS:
            raise AttributeError(unknown("MjData field", field, sorted(DATA_FIELDS)))
        values = self.batch.bind(field)
        if not values.flags.writeable:
            if self._resetting is not None:
                self.batch.forward(self._resetting)
                return values
            # A newly bound derived field is zero until the batch runs. Fields already in use must keep their values.
            self._forward_keeping({name: getattr(self, name).copy() for name in self._outputs})
            self._outputs.append(field)
        vars(self)[field] = values
        return values

    @property
    def dt(self) -> Floats:
        """The length of a control step in each world, in seconds."""
        return self.parameter("opt.timestep") * self.frame_skip.astype(np.float64)

    def parameter(self, field: str) -> np.ndarray:
        """Return a model field's values in each world, such as `"body_mass"` or `"opt.gravity"`."""
        values = self.batch.expanded(field)
        if values is not None:
            return values
        if field not in self._constants:
            is_option = field.startswith("opt.")
            shared = np.asarray(getattr(self.model.opt, field[4:]) if is_option else versions.read(self.model, field))
            self._constants[field] = np.broadcast_to(shared, (self.batch.nsim, *shared.shape))
        return self._constants[field]

    def set_parameter(
        self, param: str, values: Any, index: Any = None, *, component: Any = None, worlds: Any = None
    ) -> None:
        """Set a parameter of the vocabulary in some worlds, until their episodes end.

        Derived constants are refreshed, as for a shift. The value replaces that of any shift of the same numbers.

        Args:
            values: One number, one for each of `worlds`, or an array with further axes for entities and components.
            worlds: Positions or a mask. The default is the worlds being reset in `reset`, and all worlds elsewhere.
        """
        everyone = np.arange(self.batch.nsim)
        default = everyone if self._resetting is None else self._resetting
        self.own_parameters.write(param, values, index, component, default if worlds is None else everyone[worlds])

    def _forward_keeping(self, derived: dict[str, np.ndarray]) -> None:
        """Compute the derived fields of all worlds. Then set the fields in `derived` to the given values."""
        arrays = {field: getattr(self, field) for field in derived}
        state = self.batch.state.copy()
        self.batch.forward()
        # In earlier versions of MuJoCo, that call changes the solver's warm start.
        self.batch.state[...] = state
        # Derived fields lag the state by a physics step, so they cannot be recomputed from it.
        for field, array in arrays.items():
            writeable, array.flags.writeable = array.flags.writeable, True
            array[...] = derived[field]
            array.flags.writeable = writeable
