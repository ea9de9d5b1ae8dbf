"""A Newton model's parameter arrays and their nominal values, which all backends on the model share."""

from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np
import warp as wp

from simshift.backends.newton import derived_arrays
from simshift.backends.newton.layout import Layout
from simshift.backends.warp.arrays import downloaded, uploaded
from simshift.backends.warp.scatter import SIZES
from simshift.core.arrays import Floats, Ints

# The model has no array for these parameters, so the store keeps one. `_MODEL_ARRAY_OF` names the related model array.
MOMENTS, KINEMATIC, ORIENTATION, SCALE = "our:moments", "our:kinematic", "our:orientation", SIZES
STRENGTH, SLOPE = "our:strength", "our:slope"
_MODEL_ARRAY_OF = {
    MOMENTS: "body_inertia",
    KINEMATIC: "body_flags",
    ORIENTATION: "shape_transform",
    SCALE: "body_mass",
    STRENGTH: "joint_target_ke",
    SLOPE: "gravity",
}

_STORES: WeakKeyDictionary[Any, "Store"] = WeakKeyDictionary()
# For each model, the original values of the rows that `prepare` changed so that the solver is built correctly.
_DISPLACED: WeakKeyDictionary[Any, list[tuple[str, Ints, Floats]]] = WeakKeyDictionary()


def model_array(model: Any, name: str) -> wp.array | None:
    """Return a model's array, or `None` if it has none. A custom attribute is called `"namespace:name"`."""
    namespace, _, attribute = name.rpartition(":")
    return getattr(getattr(model, namespace, None) if namespace else model, attribute, None)


def as_table(array: wp.array) -> np.ndarray:
    """Copy an array to the host, as (rows, columns)."""
    return downloaded(array).reshape(len(array), wp.types.type_size(array.dtype)).copy()


def displace(model: Any, name: str, rows: Ints, value: float) -> None:
    """Change some rows of a model array. The old values remain the nominal values."""
    array = model_array(model, name)
    assert array is not None
    table = array.numpy().copy()
    _DISPLACED.setdefault(model, []).append((name, rows, table[rows].copy()))
    table[rows] = value
    array.assign(table)


def store_of(model: Any, names: Collection[str]) -> "Store":
    """Return the model's store. The first call records the nominal values of the named arrays."""
    if model not in _STORES:
        _STORES[model] = Store(proxy(model), names, _DISPLACED.pop(model, []))
    return _STORES[model]


class Store:
    """The arrays that shifts write, by name.

    Attributes:
        nominal: The (rows, columns) values of each array before the first write.
        positive_at_first: The arrays that had a number above 0 when the first backend was built, soon after the solver.
        axes: (bodies, 3, 3): the principal axes of the nominal inertias, as columns.
        touched: The positions in each flattened array that have been written.
    """

    def __init__(
        self, model: Any, names: Collection[str], displaced: Collection[tuple[str, Ints, Floats]] = ()
    ) -> None:
        self.model, self.device, self.layout = model, model.device, Layout(model)
        arrays = {name: model_array(model, name) for name in {*names, *_MODEL_ARRAY_OF.values(), "body_inv_inertia"}}
        self.nominal = {name: as_table(array) for name, array in arrays.items() if array is not None}
        kinematic = self._kinematic_now()
        self.positive_at_first = {name for name, table in self.nominal.items() if (table > 0).any()}
        for name, rows, values in reversed(list(displaced)):
            self.nominal[name][rows, 0] = values
        moments, self.axes = _principal(self.nominal["body_inertia"].reshape(-1, 3, 3).astype(np.float64))
        self.nominal[MOMENTS] = moments.astype(np.float32)
        self.nominal[KINEMATIC] = (self.nominal["body_flags"] & derived_arrays.KINEMATIC != 0).astype(np.float32)
        self.nominal[ORIENTATION] = self.nominal["shape_transform"][:, [6, 3, 4, 5]]
        self.nominal[SCALE] = np.ones_like(self.nominal["body_mass"])
        self.nominal[STRENGTH] = np.ones_like(self.nominal["joint_target_ke"])
        self.nominal[SLOPE] = np.zeros_like(self.nominal["gravity"][:, :2])
        self.touched: dict[str, np.ndarray] = {}

        def upload(name: str, dtype: Any) -> wp.array:
            return uploaded(self.nominal[name].reshape(-1, *getattr(dtype, "_shape_", ())), dtype, self.device)

        self._extra_arrays = {
            MOMENTS: upload(MOMENTS, wp.vec3),
            KINEMATIC: uploaded(kinematic, wp.float32, self.device),
            ORIENTATION: upload(ORIENTATION, wp.vec4),
            SCALE: upload(SCALE, wp.float32),
            STRENGTH: upload(STRENGTH, wp.float32),
            SLOPE: upload(SLOPE, wp.vec2),
        }
        inertias = [upload(name, wp.mat33) for name in ("body_inertia", "body_inv_inertia")]
        bounds = ["shape_type", "shape_collision_radius", "shape_collision_aabb_lower", "shape_collision_aabb_upper"]
        # Each entry has a kernel, its constant inputs, and the names of the model arrays that are its last arguments.
        self._followers = {
            MOMENTS: (
                derived_arrays.follow_moments,
                [upload(MOMENTS, wp.vec3), uploaded(self.axes, wp.mat33, self.device), *inertias],
                ["body_inertia", "body_inv_inertia"],
            ),
            KINEMATIC: (derived_arrays.follow_kinematic, [], ["body_flags"]),
            ORIENTATION: (derived_arrays.follow_orientation, [upload(ORIENTATION, wp.vec4)], ["shape_transform"]),
            SLOPE: (derived_arrays.follow_slope, [upload("gravity", wp.vec3)], ["gravity"]),
            "shape_scale": (
                derived_arrays.follow_size,
                [upload("shape_scale", wp.vec3), wp.clone(self.model.shape_collision_radius)],
                bounds,
            ),
        }
        self._applied = {name: wp.clone(self.find(name)) for name in self._followers}

    def _kinematic_now(self) -> Floats:
        return (self.layout.ints("body_flags") & derived_arrays.KINEMATIC != 0).astype(np.float64)

    def find(self, name: str) -> wp.array:
        """Return an array as it is now."""
        return self._extra_arrays[name] if name in self._extra_arrays else model_array(self.model, name)

    def table(self, name: str) -> np.ndarray:
        """Return (rows, columns) values as the model holds them now."""
        if name == MOMENTS:
            return self.moments_of(self.table("body_inertia").reshape(-1, 3, 3))
        if name == ORIENTATION:
            return self.table("shape_transform")[:, [6, 3, 4, 5]]
        return self._kinematic_now()[:, None] if name == KINEMATIC else as_table(self.find(name))

    def moments_of(self, inertias: np.ndarray) -> np.ndarray:
        """Return the moments of (bodies, 3, 3) tensors about the nominal principal axes."""
        moments = np.einsum("bij,bik,bkj->bj", self.axes, inertias, self.axes)
        # Rotating a tensor and rotating it back causes rounding errors. Use the stored moments where they are close.
        stored = as_table(self._extra_arrays[MOMENTS])
        return np.where(np.abs(moments - stored) <= 1e-6 * stored.max(axis=-1, keepdims=True), stored, moments)

    @staticmethod
    def model_name(name: str) -> str:
        """Return the name of the related model array for an array that only the store has, and otherwise `name`."""
        return _MODEL_ARRAY_OF.get(name, name)

    def flags(self, names: Collection[str]) -> int:
        """Return the union of the notification flags that writes to these arrays require."""
        flags = 0
        for name in names:
            flags |= int(self.model.get_attribute_notify_flags(self.model_name(name)))
        return flags

    def follow(self, names: Collection[str]) -> None:
        """Update the model arrays that are derived from these arrays."""
        for name, (kernel, constants, outputs) in self._followers.items():
            if name in names:
                arguments = [self.find(name), self._applied[name], *constants, *map(self.find, outputs)]
                wp.launch(kernel, len(arguments[0]), arguments, device=self.device)


def _principal(inertias: Floats) -> tuple[Floats, Floats]:
    """Return moments and axes: x, y and z for a diagonal tensor, and otherwise the largest moment first."""
    moments, axes = np.linalg.eigh(inertias)
    diagonals = np.einsum("bii->bi", inertias)
    skew = np.abs(inertias - diagonals[:, :, None] * np.eye(3)).max(axis=(1, 2), initial=0.0)
    is_diagonal = skew <= 1e-7 * diagonals.max(axis=-1, initial=0.0)
    return np.where(is_diagonal[:, None], diagonals, moments[:, ::-1]), np.where(
        is_diagonal[:, None, None], np.eye(3), axes[..., ::-1]
    )
