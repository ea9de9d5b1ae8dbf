"""`SerialBatch`: the part of `mujoco.batch.Batch` that simshift uses, as a loop in Python."""

import copy
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from simshift.backends.mujoco.versions.calls import copy_data
from simshift.backends.mujoco.versions.derived import SET_CONST_OUTPUTS, derived_welds, set_const
from simshift.backends.mujoco.versions.names import bit

_WHOLE_STATE = bit("mjSTATE_INTEGRATION")
_COMPONENTS = {
    **{field: bit(f"mjSTATE_{field.upper()}") for field in ("time", "qpos", "qvel", "act", "history", "ctrl")},
    **{field: bit(f"mjSTATE_{field.upper()}") for field in ("qfrc_applied", "xfrc_applied", "eq_active", "userdata")},
    **{field: bit(f"mjSTATE_{field.upper()}") for field in ("mocap_pos", "mocap_quat")},
    "qacc_warmstart": bit("mjSTATE_WARMSTART"),
    "plugin_state": bit("mjSTATE_PLUGIN"),
}
_COUNTS = ("ncon", "nefc")
# The solver's tolerance is relative to this statistic, which `mj_setConst` derives.
_MEAN_INERTIA = "stat.meaninertia"


def _array_names(struct: Any) -> set[str]:
    return {name for name in dir(struct) if name[0] != "_" and isinstance(getattr(struct, name), np.ndarray)}


_EMPTY = mujoco.MjModel.from_xml_string("<mujoco/>")
# The arrays of constraints and islands change their size in every step.
DATA_FIELDS = frozenset(
    name
    for name in _array_names(mujoco.MjData(_EMPTY)) | {"time", *_COUNTS}
    if not name.startswith(("efc_", "iefc_", "island", "map_"))
)
MODEL_FIELDS = frozenset(
    _array_names(_EMPTY) | {f"opt.{name}" for name in dir(_EMPTY.opt) if name[0] != "_"} | {_MEAN_INERTIA}
)


class SimulationError(RuntimeError):
    """MuJoCo raised an error in the worlds `ids`. These keep their state, and the other worlds have run."""

    def __init__(self, ids: np.ndarray, message: str) -> None:
        super().__init__(f"MuJoCo raised in {len(ids)} simulations; simulation {ids[0]}: {message}")
        self.ids = ids


def _place(model: mujoco.MjModel, field: str) -> tuple[Any, str]:
    part, _, name = field.rpartition(".")
    return getattr(model, part) if part else model, name


def _values(model: mujoco.MjModel, field: str) -> Any:
    values = getattr(*_place(model, field))
    # The boxes of meshes follow those of bodies. There are many, and they never change.
    return values[: model.body_bvhnum.sum()] if field == "bvh_aabb" else values


class SerialBatch:
    """Worlds of one model. Each call loads a world's values into one model and one `MjData`, and saves the result."""

    nthread = 1
    models = None

    def __init__(self, model: mujoco.MjModel, nsim: int, nthread: int = 0, persistent: bool = False) -> None:
        self.model, self.nsim, self.persistent = model, nsim, persistent
        self._loaded = copy.copy(model)
        derived_welds(self._loaded)
        self._datas = [mujoco.MjData(self._loaded) for _ in range(nsim if persistent else 1)]
        self._scratch = mujoco.MjData(self._loaded)
        self._counters = [data.warning.number for data in self._datas]
        self.state = np.empty((nsim, mujoco.mj_stateSize(model, _WHOLE_STATE)))
        self.warning = np.zeros((nsim, len(self._counters[0]), 2), dtype=np.int32)
        self._nominal = {field: np.copy(_values(model, field)) for field in (*SET_CONST_OUTPUTS, _MEAN_INERTIA)}
        self._outputs: dict[str, np.ndarray] = {}
        self._expanded: dict[str, np.ndarray] = {}
        # The views of the loaded model's expanded arrays, which take longer to get than to write.
        self._views: dict[str, np.ndarray] = {}
        mujoco.mj_getState(self._loaded, self._scratch, self.state[0], _WHOLE_STATE)
        self.state[1:] = self.state[0]

    def __getattr__(self, field: str) -> np.ndarray:
        if field in DATA_FIELDS:
            return self.bind(field)
        raise AttributeError(f"MuJoCo {mujoco.__version__} has no mujoco.batch, and simshift's own lacks {field!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in DATA_FIELDS:
            self.bind(name)[...] = value
        else:
            super().__setattr__(name, value)

    def bind(self, field: str) -> np.ndarray:
        """Return a field of all worlds. A field of the state can be written, and any other is updated by each call."""
        like = np.asarray(getattr(self._scratch, field))
        if component := _COMPONENTS.get(field):
            first = mujoco.mj_stateSize(self._loaded, _WHOLE_STATE & (component - 1))
            return self.state[:, first : first + like.size].reshape(self.nsim, *like.shape)
        view = self._outputs.setdefault(field, np.zeros((self.nsim, *like.shape), like.dtype)).view()
        view.flags.writeable = False
        return view

    def expand(self, field: str) -> np.ndarray:
        """Give a model field its own values in each world, and return them."""
        if field not in self._expanded:
            values = _values(self._loaded, field)
            self._expanded[field] = np.repeat([self._nominal.get(field, values)], self.nsim, axis=0)
            if isinstance(values, np.ndarray):
                self._views[field] = values
        return self._expanded[field]

    def expanded(self, field: str) -> np.ndarray | None:
        """Return a model field's values in each world, or `None` if all worlds share them."""
        return self._expanded.get(field)

    def _load_model(self, world: int) -> None:
        for field, table in self._expanded.items():
            if (view := self._views.get(field)) is None:
                setattr(*_place(self._loaded, field), table[world].item())
            else:
                view[...] = table[world]

    def load_state(self, world: int) -> mujoco.MjData:
        """Return the `MjData` in which a world is computed, with that world's state."""
        own = world if self.persistent else 0
        mujoco.mj_setState(self._loaded, self._datas[own], self.state[world], _WHOLE_STATE)
        self._counters[own][:] = self.warning[world, :, 1]
        return self._datas[own]

    def _worlds(self, ids: Any) -> list[int]:
        return np.arange(self.nsim)[slice(None) if ids is None else ids].tolist()

    def _run(self, ids: Any, work: Callable[[mujoco.MjModel, mujoco.MjData], None]) -> None:
        errors = {}
        for world in self._worlds(ids):
            self._load_model(world)
            data = self.load_state(world)
            try:
                work(self._loaded, data)
            except mujoco.FatalError as error:
                errors[world] = str(error)
            self.warning[world, :, 1] = self._counters[world if self.persistent else 0]
            if world in errors:
                mujoco.mj_resetData(self._loaded, data)
                continue
            mujoco.mj_getState(self._loaded, data, self.state[world], _WHOLE_STATE)
            for field, table in self._outputs.items():
                table[world] = getattr(data, field)
        if errors:
            raise SimulationError(np.array(list(errors)), next(iter(errors.values())))

    def step(self, ids: Any = None, nstep: int = 1) -> None:
        """Take `nstep` physics steps in some worlds, or in all."""
        self._run(ids, lambda model, data: mujoco.mj_step(model, data, nstep))

    def rollout(self, nstep: int, control: np.ndarray, *, record: list[int], ids: Any = None) -> dict[int, np.ndarray]:
        """Step with (worlds, steps, actuators) controls, and record one kind of state after each step."""
        (kind,) = record
        states = np.empty((len(control), nstep, mujoco.mj_stateSize(self._loaded, kind)))
        pairs = zip(control, states, strict=True)

        def work(model: mujoco.MjModel, data: mujoco.MjData) -> None:
            for data.ctrl, state in zip(*next(pairs), strict=True):
                mujoco.mj_step(model, data)
                mujoco.mj_getState(model, data, state, kind)

        self._run(ids, work)
        return {kind: states}

    def forward(self, ids: Any = None) -> None:
        """Compute the derived fields."""
        self._run(ids, mujoco.mj_forward)

    def reset(self, ids: Any = None, keyframe: int = -1, stage: int = int(mujoco.mjtStage.mjSTAGE_ACC)) -> None:
        """Give worlds a keyframe's state, or the default one. Unless `stage` is 0, compute the derived fields too."""
        self._run(ids, lambda model, data: mujoco.mj_resetDataKeyframe(model, data, keyframe))
        if stage:
            self.forward(ids)

    def set_const(self, ids: Any = None) -> None:
        """Derive the constants. One that then differs from the model's gets its own values in each world."""
        for world in self._worlds(ids):
            self._load_model(world)
            set_const(self._loaded, self._scratch)
            for field, nominal in self._nominal.items():
                values = _values(self._loaded, field)
                if field in self._expanded or (values != nominal).any():
                    self.expand(field)[world] = values

    def get_model(self, sim: int, model: mujoco.MjModel | None = None) -> mujoco.MjModel:
        """Return a world's model, as a copy or written into `model`."""
        self._load_model(sim)
        if model is None:
            return copy.copy(self._loaded)
        for field, table in self._expanded.items():
            if field in self._views:
                _values(model, field)[...] = table[sim]
            else:
                setattr(*_place(model, field), table[sim].item())
        return model

    def get_data(self, sim: int, data: mujoco.MjData | None = None) -> mujoco.MjData:
        """Return a world's state, and in a persistent batch its derived fields, as a copy or written into `data`."""
        if data is None:
            return copy.copy(self.load_state(sim))
        self._load_model(sim)
        copy_data(data, self._loaded, self.load_state(sim))
        return data
