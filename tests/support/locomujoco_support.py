"""What the tests of LocoMuJoCo's files and functions share."""

import mujoco
import numpy as np
import pytest
from oracle import tensor
from support import ROOT

from simshift import Randomizer, load_shifts
from simshift.backends.mujoco.versions import Batch

STRIDER = ROOT / "tests" / "models" / "strider.xml"
EVERYTHING = """
Default:
  exclude: [hip]
  Joints: {damping: {uniform_range_delta: 0.5}, stiffness: {sigma: 0.1}}
  Geoms: {friction: {sigma: [0.1, 0.001, 0.001]}, density: {uniform_range_delta: 100}}
  Inertial: {mass: {uniform_range_delta: 0.5}, diaginertia: {uniform_range_delta: 0.002}}
Joints:
  knee: {armature: {uniform_range: [0.1, 0.2]}, frictionloss: {sigma: 0.01}}
Geoms:
  toe: {mass: {uniform_range: [0.1, 0.3]}}
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "randomization.yaml"
        path.write_text(text)
        return path

    return write


def strider():
    return mujoco.MjModel.from_xml_path(str(STRIDER))


def drawn(path, field, worlds=2000, model=None):
    """A field of the model in each of many worlds, after one draw of a file."""
    batch = Batch(model or strider(), worlds, 1)
    Randomizer(batch, load_shifts(path), seed=0).resample()
    return batch.expand(field).copy()


def assert_same_physics(ours, theirs):
    fields = "dof_damping dof_armature dof_frictionloss jnt_stiffness geom_friction body_mass body_ipos"
    for field in [*fields.split(), "body_subtreemass", "dof_invweight0"]:
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), rtol=1e-6, atol=1e-12, err_msg=field)
    for body in range(ours.nbody):
        np.testing.assert_allclose(tensor(ours, body), tensor(theirs, body), rtol=0, atol=1e-8)


def is_valid(moments):
    return bool((moments > 0).all() and (2 * moments.max(axis=-1) <= moments.sum(axis=-1)).all())
