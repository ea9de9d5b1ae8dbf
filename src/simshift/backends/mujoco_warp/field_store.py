"""The field store for a MuJoCo Warp model and its data. The MuJoCo backend reads and writes them through it."""

import copy
import dataclasses
from typing import Any

import mujoco
import mujoco_warp
import numpy as np
import warp as wp

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.field_store import model_field
from simshift.backends.warp.arrays import downloaded, flat, refuse_in_capture
from simshift.core.arrays import Ints
from simshift.spec.errors import ShiftWarning, warn

_STATE_FIELDS = ("qpos", "qvel")
# `set_const` writes this field, but tasks also edit it at run time, for example to remove a weld's offset.
_EQUALITIES = "eq_data"
# The largest difference that single precision may cause between a derived number and the compiler's value.
_ROUNDING = wp.constant(1e-5)


_SPHERE, _CAPSULE, _CYLINDER, _ELLIPSOID, _BOX = (
    wp.constant(versions.code(f"mjGEOM_{shape}")) for shape in ("SPHERE", "CAPSULE", "CYLINDER", "ELLIPSOID", "BOX")
)


def _per_world(fields_of: type) -> set[str]:
    return {field.name for field in dataclasses.fields(fields_of) if getattr(field.type, "shape", ())[:1] == ("*",)}


# `PER_WORLD` has the fields that can have a value for each world. `DERIVED` has those of them that `set_const` writes.
PER_WORLD = frozenset(_per_world(mujoco_warp.Model) | {f"opt.{name}" for name in _per_world(mujoco_warp.Option)})
DERIVED = tuple(field for field in versions.SET_CONST_OUTPUTS if field in PER_WORLD and field != "tree_sleep_policy")


@wp.kernel(enable_backward=False)
def _restore_others(changed: wp.array[wp.bool], before: wp.array2d[wp.float32], live: wp.array2d[wp.float32]) -> None:
    world, position = wp.tid()
    if not changed[world]:
        live[world, position] = before[world, position]


@wp.kernel(enable_backward=False)
def _keep_edited_rows(
    width: wp.int32, before: wp.array2d[wp.float32], derived: wp.array2d[wp.float32], live: wp.array2d[wp.float32]
) -> None:
    """Restore each row that differed from the last result of `set_const`, because the task has edited that row."""
    world, row = wp.tid()
    is_edited = wp.bool(False)
    for index in range(row * width, (row + 1) * width):
        if wp.abs(before[world, index] - derived[world, index]) > _ROUNDING * (1.0 + wp.abs(derived[world, index])):
            is_edited = True
    for index in range(row * width, (row + 1) * width):
        derived[world, index] = live[world, index]
        if is_edited:
            live[world, index] = before[world, index]


@wp.kernel(enable_backward=False)
def _refit_bounds(
    shapes: wp.array[wp.int32], sizes: wp.array2d[wp.vec3], boxes: wp.array3d[wp.vec3], radii: wp.array2d[wp.float32]
) -> None:
    world, geom = wp.tid()
    size, shape = sizes[world % sizes.shape[0], geom], shapes[geom]
    halves, radius = wp.vec3(size[0], size[1], size[2]), wp.length(size)
    if shape == _SPHERE:
        halves, radius = wp.vec3(size[0]), size[0]
    elif shape == _CAPSULE:
        halves, radius = wp.vec3(size[0], size[0], size[0] + size[1]), size[0] + size[1]
    elif shape == _CYLINDER:
        halves, radius = wp.vec3(size[0], size[0], size[1]), wp.length(wp.vec2(size[0], size[1]))
    elif shape == _ELLIPSOID:
        radius = wp.max(size)
    elif shape != _BOX:
        return
    boxes[world, geom, 1] = halves
    radii[world, geom] = radius


class WarpStore:
    """Gives a field one row for each world when it is first needed. `model` is the `MjModel` that has the names."""

    owner = None
    splits_steps = sleeps = False
    constants = None

    def __init__(self, model: Any, data: Any, original: mujoco.MjModel) -> None:
        self.parameter_holder, self.state_holder = model.body_parentid, data.qpos
        self.warp_model, self.data, self.model = model, data, copy.copy(original)
        self.num_worlds: int = data.nworld
        self.device = data.qpos.device
        # Whether a graph is known to have been captured with the model's current arrays and switches.
        self.is_captured = False
        self._scratch: Any = None
        self._derived_equalities: wp.array | None = None
        self._before: dict[str, wp.array] = {}
        # Replaced arrays are kept alive, because a graph that was captured earlier still points to their memory.
        self._retired: list[wp.array] = vars(model).setdefault("_simshift_retired", [])

    def _place(self, field: str) -> tuple[Any, str]:
        if field in _STATE_FIELDS:
            return self.data, field
        return (self.warp_model.opt, field[4:]) if field.startswith("opt.") else (self.warp_model, field)

    def array(self, field: str) -> wp.array:
        """Return a field as the simulator holds it now."""
        return getattr(*self._place(field))

    def width(self, field: str) -> int:
        """Return how many numbers a row of a field has on the device. The `MjModel` may have more."""
        array = self.array(field)
        return int(wp.types.type_size(array.dtype) * np.prod(array.shape[2:]))

    def expand(self, field: str) -> None:
        """Give a field a row for each world, with the values that the worlds have now."""
        array = self.array(field)
        if len(array) != self.num_worlds:
            refuse_in_capture(self.device, f"giving each world its own {field} allocates memory")
            self.outdate_graphs(f"each world now has its own {field}, in a new array")
            rows = array.numpy()[np.arange(self.num_worlds) % len(array)]
            expanded = wp.array(rows, dtype=array.dtype, shape=(self.num_worlds, *array.shape[1:]), device=self.device)
            # MuJoCo Warp's JAX interface reads this attribute.
            expanded._is_batched = True
            self._retired.append(array)
            setattr(*self._place(field), expanded)

    def outdate_graphs(self, change: str) -> None:
        """If a graph has been captured, warn that it will not see a change to the model."""
        if self.is_captured:
            self.is_captured = False
            warn(ShiftWarning(f"{change}, which the graphs captured so far do not see. Capture them again."))

    def expand_derived(self) -> None:
        """Allocate the arrays that `refresh_constants` needs."""
        if self._scratch is None:
            for field in (field for field in DERIVED if self.array(field).size):
                self.expand(field)
                self._before[field] = wp.empty_like(self._by_world(field))
            with wp.ScopedDevice(self.device):
                self._scratch = mujoco_warp.make_data(self.model, nworld=self.num_worlds, nconmax=1, njmax=1)
            if _EQUALITIES in self._before:
                self._derived_equalities = wp.zeros_like(self._before[_EQUALITIES])
                # The mask is empty, so this only records what `set_const` derives from the current model.
                self.refresh_constants(wp.zeros(self.num_worlds, dtype=wp.bool, device=self.device))

    def _by_world(self, field: str) -> wp.array:
        return flat(self.array(field)).reshape((self.num_worlds, -1))

    def refresh_constants(self, changed: wp.array) -> None:
        """Recompute the derived constants in the masked worlds. The other worlds and the state do not change."""
        for field, before in self._before.items():
            wp.copy(before, self._by_world(field))
        try:
            with wp.ScopedDevice(self.device):
                mujoco_warp.set_const(self.warp_model, self._scratch, restore=False)
        except BaseException:
            for field, before in self._before.items():
                wp.copy(self._by_world(field), before)
            raise
        if not versions.refits_bounds() and len(self.array("geom_size")) == self.num_worlds:
            arrays = [self.array(field) for field in ("geom_type", "geom_size", "geom_aabb", "geom_rbound")]
            wp.launch(_refit_bounds, arrays[-1].shape, arrays, device=self.device)
        if self._derived_equalities is not None:
            tables = [self._before[_EQUALITIES], self._derived_equalities, self._by_world(_EQUALITIES)]
            wp.launch(
                _keep_edited_rows, self.array(_EQUALITIES).shape, [self.width(_EQUALITIES), *tables], device=self.device
            )
        # `set_const` writes all worlds, and rounds differently from the compiler. So restore the unchanged worlds.
        for field, before in self._before.items():
            wp.launch(_restore_others, before.shape, [changed, before, self._by_world(field)], device=self.device)

    def state(self, field: str) -> np.ndarray:
        """Return a copy of a state field."""
        return downloaded(getattr(self.data, field)).copy()

    def save_state(self, field: str, values: np.ndarray) -> None:
        """Write back an edited copy of a state field."""
        getattr(self.data, field).assign(values)

    def table(self, field: str) -> np.ndarray:
        """Return a copy of a field. Its world axis may have length 1 for all worlds."""
        refuse_in_capture(self.device, "this call reads the model on the host")
        if field in _STATE_FIELDS:
            return self.state(field)[..., None].astype(np.float64)
        compiled = model_field(self.model, field)
        if field not in PER_WORLD or not compiled.size:
            return compiled
        live = self.array(field).numpy()
        live = live.reshape(len(live), -1, self.width(field))[
            np.arange(self.num_worlds if len(live) > 1 else 1) % len(live)
        ]
        table = compiled.repeat(len(live), axis=0)
        held = table[..., : live.shape[-1]]
        # Where the device has the compiled number in single precision, keep the exact compiled number.
        np.copyto(held, live, where=held.astype(np.float32) != live)
        return table

    def save(self, field: str, worlds: Ints, values: np.ndarray) -> None:
        """Write whole rows of a field."""
        self.expand(field)
        array = self.array(field)
        live = array.numpy().copy()
        live[worlds] = values[..., : self.width(field)].reshape(len(worlds), *live.shape[1:])
        array.assign(live)

    def set_const(self, worlds: Ints) -> None:
        """Refresh the derived constants, without changing the state."""
        self.expand_derived()
        self.refresh_constants(wp.array(np.isin(np.arange(self.num_worlds), worlds), device=self.device))

    def forward(self, worlds: Ints) -> None:
        """Do nothing, because MuJoCo Warp would recompute all worlds. The next step updates the derived state."""
