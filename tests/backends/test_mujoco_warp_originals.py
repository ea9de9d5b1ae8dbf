"""The names of a MuJoCo Warp model are those of the `MjModel` that it was made from, and of no other."""

import gc
import subprocess
import sys

import mujoco
import pytest
from on_warp import wp
from support import hopper, shift

from simshift import Randomizer, ShiftError, ShiftWarning
from simshift.adapters import MujocoWarpAdapter

mjw = pytest.importorskip("mujoco_warp", reason="needs the extra 'warp'")

SLIDER = '<body pos="{} 0 0"><joint name="{}" type="slide" damping="1"/><geom size="0.1" priority="7"/></body>'
LEFT = [shift("set", "dof_damping", index="left", value=5)]


def sliders(*names):
    bodies = "".join(SLIDER.format(*entry) for entry in enumerate(names))
    return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")


def put(original, put_model=None):
    with wp.ScopedDevice("cpu"):
        return (put_model or mjw.put_model)(original), mjw.make_data(original, nworld=2)


def test_another_robot_with_the_same_numbers_lends_no_names():
    model, data = put(sliders("left", "right"))
    gc.collect()
    mirrored = sliders("right", "left")
    for wrong in (mirrored, hopper()):
        with pytest.raises(ShiftError, match="must be the MjModel that was given to put_model"):
            MujocoWarpAdapter(model, data, mj_model=wrong)
    Randomizer(model, LEFT, data=data).resample()
    assert model.dof_damping.numpy()[0].tolist() == [5, 1]


@pytest.mark.exhaustive
def test_without_a_record_of_the_original_a_guess_is_announced():
    # No other test's model has three sliders.
    model, data = put(sliders("left", "middle", "right"), mjw.put_model.__wrapped__)
    gc.collect()
    with pytest.raises(ShiftError, match="which is gone"):
        Randomizer(model, LEFT, data=data)
    original = sliders("left", "middle", "right")
    first, second = (put(original, mjw.put_model.__wrapped__) for _ in range(2))
    with pytest.warns(ShiftWarning, match="may be another robot's.*mj_model="):
        Randomizer(first[0], LEFT, data=first[1]).resample()
    assert first[0].dof_damping.numpy()[0].tolist() == [5, 1, 1]
    mirrored = sliders("right", "middle", "left")
    with pytest.raises(ShiftError, match="several MjModels with different names.*mj_model="):
        Randomizer(second[0], LEFT, data=second[1])
    with pytest.raises(ShiftError, match="an earlier adapter took other names"):
        MujocoWarpAdapter(*first, mj_model=mirrored)


@pytest.mark.parametrize("imports", ["simshift, mujoco_warp", "mujoco_warp, simshift"])
def test_the_original_is_recorded_in_either_order_of_imports(imports):
    program = f"""
import {imports}, mujoco
original = mujoco.MjModel.from_xml_string("<mujoco/>")
assert simshift.backends.mujoco_warp.put_model_hook.recorded_original(mujoco_warp.put_model(original)) is original
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
