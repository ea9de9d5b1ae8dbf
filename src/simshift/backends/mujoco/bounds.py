"""The collision bounds of primitive geoms, as MuJoCo's compiler computes them."""

from typing import Any

import mujoco


def fitted_bounds(xp: Any, model: mujoco.MjModel, sizes: Any) -> tuple[Any, Any]:
    """Return `geom_aabb` and `geom_rbound` for (..., geoms, 3) sizes. Meshes and planes keep the model's values.

    `xp` is NumPy or `jax.numpy`.
    """
    x, y, z = (sizes[..., axis] for axis in range(3))
    shapes = {
        mujoco.mjtGeom.mjGEOM_SPHERE: ((x, x, x), x),
        mujoco.mjtGeom.mjGEOM_CAPSULE: ((x, x, x + y), x + y),
        mujoco.mjtGeom.mjGEOM_CYLINDER: ((x, x, y), xp.sqrt(x * x + y * y)),
        mujoco.mjtGeom.mjGEOM_ELLIPSOID: ((x, y, z), xp.maximum(x, xp.maximum(y, z))),
        mujoco.mjtGeom.mjGEOM_BOX: ((x, y, z), xp.sqrt(x * x + y * y + z * z)),
    }
    boxes, radii = model.geom_aabb.astype(sizes.dtype), model.geom_rbound.astype(sizes.dtype)
    for shape, (halves, radius) in shapes.items():
        is_shape = model.geom_type == int(shape)
        boxes = xp.where(is_shape[:, None], xp.stack([0 * x] * 3 + list(halves), axis=-1), boxes)
        radii = xp.where(is_shape, radius, radii)
    return boxes, radii
