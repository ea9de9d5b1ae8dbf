"""The functions and the attributes of an `MjSpec` that only some versions of MuJoCo have."""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from simshift.backends.mujoco.versions.derived import set_const
from simshift.spec.errors import UnsupportedError

# The compiler takes an offset of 1e-7 for none.
_OFF_CENTRE = 1e-5
_HAS_SIMPLE = hasattr(mujoco.MjsBody, "simple")
GENERAL_BODY_ADVICE = (
    'Add simple="false" to that <body> in the MJCF (in an MjSpec: body.simple = False).'
    if _HAS_SIMPLE
    else f"In the MJCF, give that body an <inertial> whose 'pos' is at least {_OFF_CENTRE:g} from the body's origin."
)


def elements(spec: mujoco.MjSpec, kind: str) -> list[Any]:
    """Return a spec's `"bodies"`, `"geoms"`, `"pairs"` or the like, in the order of their ids in the compiled model."""
    if hasattr(mujoco.MjsBody, "id") or kind not in ("bodies", "geoms", "joints"):
        return list(getattr(spec, kind))
    # An earlier version lists a body's children before its grandchildren, although it numbers them depth first.
    bodies, pending = [], [spec.worldbody]
    while pending:
        bodies.append(pending.pop())
        pending += reversed(bodies[-1].bodies)
    return bodies if kind == "bodies" else [element for body in bodies for element in getattr(body, kind)]


def compile_spec(spec: mujoco.MjSpec, general_bodies: Collection[int] = ()) -> mujoco.MjModel:
    """Compile a spec, with these bodies not 'simple', so that their centre of mass can be moved later."""
    if _HAS_SIMPLE:
        bodies = elements(spec, "bodies")
        for body in general_bodies:
            bodies[body].simple = False
        return spec.compile()
    plain = spec.compile()
    simple = [body for body in general_bodies if plain.body_simple[body]]
    if not simple:
        return plain
    # Without that attribute, only a body that is off its centre compiles so. Afterwards it gets its numbers back.
    moved = spec.copy()
    state_inertials(moved, plain)
    bodies = elements(moved, "bodies")
    for body in simple:
        bodies[body].ipos[0] += _OFF_CENTRE
    model = moved.compile()
    for field, values in _arrays(plain).items():
        if values.dtype.kind == "f":
            getattr(model, field)[...] = values
    set_const(model)
    return model


def state_inertials(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Give each body of a spec the mass and the inertia that it has in the compiled model, whatever its geoms are."""
    compiler = spec.compiler
    compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    compiler.settotalmass, compiler.boundmass, compiler.boundinertia = -1, 0, 0
    for row, body in list(enumerate(elements(spec, "bodies")))[1:]:
        body.explicitinertial, body.fullinertia[0] = True, np.nan
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        for name in ("mass", "inertia", "ipos", "iquat"):
            setattr(body, name, getattr(model, f"body_{name}")[row])


def _arrays(struct: object) -> dict[str, np.ndarray]:
    values = {name: getattr(struct, name) for name in dir(struct) if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray) and value.size}


def copy_data(target: mujoco.MjData, model: mujoco.MjModel, source: mujoco.MjData) -> None:
    """Copy an `MjData` into another one of the same model."""
    if hasattr(mujoco, "mj_copyData"):
        mujoco.mj_copyData(target, model, source)
        return
    saved = _arrays(source)
    # Only MuJoCo can allocate the contacts. So let it find them, and then restore the arrays that it has changed.
    for is_first in (True, False):
        for name, values in _arrays(target).items():
            if name in saved and values.shape == saved[name].shape and values.flags.writeable:
                values[...] = saved[name]
        if is_first:
            target.time = source.time
            mujoco.mj_forward(model, target)
    target.warning.number[:] = source.warning.number


def add_directional_light(body: mujoco.MjsBody, position: list[float]) -> None:
    """Add a light with parallel rays to a body of a spec."""
    if hasattr(mujoco, "mjtLightType"):
        body.add_light(pos=position, type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    else:
        body.add_light(pos=position, directional=True)


def require_hull(mesh: mujoco.MjsMesh) -> None:
    """Make the compiler compute a mesh's convex hull, although no colliding geom uses the mesh yet."""
    if not hasattr(mesh, "needhull"):
        raise UnsupportedError(
            f"MuJoCo {mujoco.__version__} cannot give {mesh.name!r} the convex hull that it needs in order to "
            "collide. Upgrade to MuJoCo 4.2, or remove the shift"
        )
    mesh.needhull = True


# For a version without `MjSpec.copy_back`: the fields that are an element's attribute, with nothing between the two.
_ATTRIBUTES = {
    **{f"body_{name}": ("bodies", name) for name in ("mass", "inertia", "ipos", "iquat")},
    **{f"geom_{name}": ("geoms", name) for name in ("size", "friction", "solref", "solimp", "margin", "gap")},
    **{f"dof_{name}": ("joints", name) for name in ("armature", "damping", "frictionloss")},
    **{f"actuator_{name}": ("actuators", name) for name in ("gear", "gainprm", "biasprm", "dynprm", "forcerange")},
    "jnt_actfrcrange": ("joints", "actfrcrange"),
    "pair_friction": ("pairs", "friction"),
}


def copy_back(spec: mujoco.MjSpec, model: mujoco.MjModel, cells: Collection[tuple[str, int, int]]) -> None:
    """Write a model's values into its spec. `cells` are the field, row and column of each number that has changed.

    Raises:
        ValueError: This version cannot write these cells.
    """
    if hasattr(spec, "copy_back"):
        spec.copy_back(model)
        return
    for field, row, column in cells:
        if field not in _ATTRIBUTES:
            raise ValueError(f"MuJoCo {mujoco.__version__} cannot write {field} into a spec")
        kind, attribute = _ATTRIBUTES[field]
        element = elements(spec, kind)[model.dof_jntid[row] if field.startswith("dof_") else row]
        if (
            field == "geom_size"
            and not np.isnan(element.fromto[0])
            and (column or element.type == mujoco.mjtGeom.mjGEOM_BOX)
        ):
            raise ValueError("'fromto' decides this size")
        setattr(element, attribute, getattr(model, field)[row])
