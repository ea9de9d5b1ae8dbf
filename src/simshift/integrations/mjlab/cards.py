"""`write_card`: an mjlab task's scene and a robot card, with which simshift audits the task's exported policy."""

import copy
import tempfile
from pathlib import Path
from shutil import copytree
from typing import Any

import mujoco
from mjlab.scene import Scene

from simshift.analysis.mjlab_card import mjlab_card, mjlab_metadata
from simshift.formats.document import FilePath
from simshift.spec.errors import ShiftError


def write_card(env_cfg: Any, policy: FilePath, folder: FilePath) -> Path:
    """Write a task's model and a robot card for its exported ONNX policy into a new folder. Return the card's path.

    Raises:
        ShiftError: The folder is not empty, or the policy observes something that a robot card does not have.
    """
    target = Path(folder).expanduser()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ShiftError(f"{target} exists and is not an empty folder; give a new one")
    metadata = mjlab_metadata(str(policy))
    if metadata is None:
        raise ShiftError(f"{policy} lacks mjlab's metadata; give the .onnx file that mjlab saves beside a checkpoint")
    settings = copy.deepcopy(env_cfg.scene)
    # The scene has a marker for each world.
    settings.num_envs = 1
    scene = Scene(settings, device="cpu")
    compiled = scene.compile()
    env_cfg.sim.mujoco.apply(compiled)
    for name in (name for name in dir(scene.spec.option) if name[0] != "_" and hasattr(compiled.opt, name)):
        setattr(scene.spec.option, name, getattr(compiled.opt, name))
    text = mjlab_card(metadata, compiled, "scene.xml", env_cfg.decimation * compiled.opt.timestep)
    for entity in settings.entities.values():
        scene.spec.assets = dict(scene.spec.assets) | _files_of(entity.spec_fn())
    with tempfile.TemporaryDirectory() as written:
        scene.write(Path(written))
        Path(written, "robot.yaml").write_text(text, encoding="utf-8")
        copytree(written, target, dirs_exist_ok=True)
    return target / "robot.yaml"


def _files_of(spec: mujoco.MjSpec) -> dict[str, bytes]:
    """Return the meshes and textures that a spec reads from files. mjlab writes only those that it has in memory."""
    folders = ((spec.meshes, spec.compiler.meshdir), (spec.textures, spec.compiler.texturedir))
    paths = {asset.file: Path(spec.modelfiledir, folder, asset.file) for assets, folder in folders for asset in assets}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
