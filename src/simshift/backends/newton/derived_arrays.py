"""Kernels that update the model arrays which depend on a parameter in a way that a scatter map cannot express.

Each kernel compares a row's value with the value that it last applied, and skips the row if they are equal.
"""

import newton
import warp as wp

KINEMATIC = wp.constant(int(newton.BodyFlags.KINEMATIC))
_DYNAMIC = wp.constant(int(newton.BodyFlags.DYNAMIC))
_SPHERE, _CAPSULE, _BOX, _ELLIPSOID, _CYLINDER, _CONE = (
    wp.constant(int(getattr(newton.GeoType, name)))
    for name in ("SPHERE", "CAPSULE", "BOX", "ELLIPSOID", "CYLINDER", "CONE")
)


@wp.kernel(enable_backward=False)
def follow_moments(
    moments: wp.array[wp.vec3],
    applied: wp.array[wp.vec3],
    nominal_moments: wp.array[wp.vec3],
    axes: wp.array[wp.mat33],
    nominal_inertia: wp.array[wp.mat33],
    nominal_inverse: wp.array[wp.mat33],
    inertia: wp.array[wp.mat33],
    inverse: wp.array[wp.mat33],
) -> None:
    body = wp.tid()
    new_moments = moments[body]
    if new_moments == applied[body]:
        return
    applied[body] = new_moments
    if new_moments == nominal_moments[body]:
        inertia[body] = nominal_inertia[body]
        inverse[body] = nominal_inverse[body]
        return
    inertia[body] = axes[body] * wp.diag(new_moments) * wp.transpose(axes[body])
    inverse[body] = wp.mat33(0.0)
    # A user can lock a body's rotation by setting its inverse inertia to 0. A shift keeps it locked.
    is_locked = wp.trace(nominal_inverse[body]) == 0.0 and wp.min(nominal_moments[body]) > 0.0
    if wp.min(new_moments) > 0.0 and not is_locked:
        inverse[body] = axes[body] * wp.diag(wp.cw_div(wp.vec3(1.0), new_moments)) * wp.transpose(axes[body])


@wp.kernel(enable_backward=False)
def follow_kinematic(switches: wp.array[wp.float32], applied: wp.array[wp.float32], flags: wp.array[wp.int32]) -> None:
    body = wp.tid()
    if switches[body] != applied[body]:
        applied[body] = switches[body]
        flags[body] = (flags[body] & ~(KINEMATIC | _DYNAMIC)) | wp.where(switches[body] >= 0.5, KINEMATIC, _DYNAMIC)


@wp.kernel(enable_backward=False)
def follow_orientation(
    quaternions: wp.array[wp.vec4],
    applied: wp.array[wp.vec4],
    nominal: wp.array[wp.vec4],
    transforms: wp.array[wp.transform],
) -> None:
    shape = wp.tid()
    quaternion = quaternions[shape]
    if quaternion == applied[shape] or wp.length(quaternion) == 0.0:
        return
    applied[shape] = quaternion
    if not quaternion == nominal[shape]:  # noqa: SIM201 (Warp has no != for vectors)
        quaternion = wp.normalize(quaternion)
    position = wp.transform_get_translation(transforms[shape])
    transforms[shape] = wp.transform(position, wp.quat(quaternion[1], quaternion[2], quaternion[3], quaternion[0]))


@wp.kernel(enable_backward=False)
def follow_size(
    sizes: wp.array[wp.vec3],
    applied: wp.array[wp.vec3],
    nominal: wp.array[wp.vec3],
    nominal_radii: wp.array[wp.float32],
    types: wp.array[wp.int32],
    radii: wp.array[wp.float32],
    lower: wp.array[wp.vec3],
    upper: wp.array[wp.vec3],
) -> None:
    shape = wp.tid()
    size = sizes[shape]
    if size == applied[shape]:
        return
    applied[shape] = size
    kind = types[shape]
    half = size
    if kind == _SPHERE:
        half = wp.vec3(size[0])
        radii[shape] = size[0]
    elif kind == _BOX:
        radii[shape] = wp.length(size)
    elif kind == _ELLIPSOID:
        radii[shape] = wp.max(size)
    elif kind == _CAPSULE or kind == _CYLINDER or kind == _CONE:  # noqa: SIM109
        half = wp.vec3(size[0], size[0], size[1] + wp.where(kind == _CAPSULE, size[0], 0.0))
        radii[shape] = size[0] + size[1]
    else:
        return
    # The builder computed the nominal radius in double precision, so restore that exact value.
    if size == nominal[shape]:
        radii[shape] = nominal_radii[shape]
    lower[shape] = -half
    upper[shape] = half


@wp.kernel(enable_backward=False)
def follow_slope(
    slopes: wp.array[wp.vec2], applied: wp.array[wp.vec2], nominal: wp.array[wp.vec3], gravity: wp.array[wp.vec3]
) -> None:
    world = wp.tid()
    slope = slopes[world]
    if slope == applied[world]:
        return
    applied[world] = slope
    gravity[world] = nominal[world]
    if wp.length(slope) > 0.0:
        turned = wp.quat_rotate(wp.quat_from_axis_angle(wp.vec3(1.0, 0.0, 0.0), -slope[1]), nominal[world])
        gravity[world] = wp.quat_rotate(wp.quat_from_axis_angle(wp.vec3(0.0, 1.0, 0.0), slope[0]), turned)
