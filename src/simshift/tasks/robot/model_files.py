"""Reads a robot's MJCF or URDF. A URDF gets what that format lacks: a floor, motors and a floating base."""

from pathlib import Path
from xml.etree import ElementTree

import mujoco

from simshift.backends.mujoco import versions
from simshift.formats.document import read_bytes
from simshift.spec.errors import ShiftError

_PACKAGE = "package://"


def is_urdf(path: Path) -> bool:
    """Return whether a model file is a URDF, by its suffix."""
    return path.suffix.lower() == ".urdf"


def read_model(path: Path, floating_base: bool = False) -> mujoco.MjSpec:
    """Read an MJCF as it is, or complete a URDF."""
    try:
        return _from_urdf(path, floating_base) if is_urdf(path) else mujoco.MjSpec.from_file(str(path))
    except (ValueError, ElementTree.ParseError) as error:
        if isinstance(error, ShiftError):
            raise
        raise ShiftError(f"cannot read the model {path}: {str(error).strip()}") from None


def compiled(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile a model, or raise `ShiftError` with MuJoCo's reason."""
    try:
        return spec.compile()
    except ValueError as error:
        raise ShiftError(f"MuJoCo cannot compile the model: {str(error).strip()}") from None


def _from_urdf(path: Path, floating_base: bool) -> mujoco.MjSpec:
    robot = ElementTree.fromstring(read_bytes(path))
    if any("xacro" in element.tag for element in robot.iter()):
        raise ShiftError(f"{path} has xacro macros; expand them first, with 'xacro FILE > robot.urdf'")
    if (mimic := robot.find("joint[mimic]")) is not None:
        raise ShiftError(
            f"the joint {mimic.get('name')!r} mimics another, which simshift cannot read from a URDF. "
            "Make it a fixed joint, or write an MJCF with an <equality>"
        )
    for link in robot.iter("link"):
        # Visual meshes often have formats that MuJoCo cannot read, and they do not change the physics.
        for visual in link.findall("visual"):
            link.remove(visual)
        for mesh in link.iter("mesh"):
            mesh.set("filename", str(_mesh_path(mesh.get("filename", ""), path)))
    settings = robot
    for tag in ("mujoco", "compiler"):
        settings = ElementTree.SubElement(settings, tag) if settings.find(tag) is None else settings.findall(tag)[0]
    # Without fusing, each link keeps its name, so a shift can address it.
    settings.attrib.update(strippath="false", fusestatic="false")
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, encoding="unicode"))
    # This integrator stays stable under the stiff damping of a PD controller.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for joint in versions.elements(spec, "joints"):
        if joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE):
            spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    if floating_base and not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
        spec.worldbody.first_body().add_freejoint()
    # The robot touches the floor but not itself, because the collision shapes of neighbouring links often overlap.
    for geom in spec.geoms:
        geom.contype, geom.conaffinity = 1, 0
    # A fixed robot would start inside a floor at the height of its base.
    is_free = any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints)
    spec.worldbody.add_geom(
        name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], contype=0, conaffinity=int(is_free)
    )
    versions.add_directional_light(spec.worldbody, [0, 0, 3])
    return spec


def _mesh_path(name: str, urdf: Path) -> Path:
    """Find a mesh. A package is searched for in the URDF's folder and in each folder above it."""
    folder = urdf.absolute().parent
    if name.startswith(_PACKAGE):
        package, _, inside = name.removeprefix(_PACKAGE).partition("/")
        # A package's folder may have been renamed, as in a download of its repository.
        candidates = [root / own / inside for own in (package, "") for root in (folder, *folder.parents)]
    else:
        candidates = [folder / name.removeprefix("file://")]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise ShiftError(
        f"the mesh {name} of {urdf.name} does not exist. Keep the URDF inside its package, or correct the mesh's path"
    )
