"""On every registered task, tiny shifts of all its parameters make a tiny difference over the first steps."""

import importlib.util
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces.utils import flatten
from support import shift

from simshift import ShiftError, build_pipeline, make_robust
from simshift.adapters import get_adapter

PACKAGES = {"gymnasium_robotics": "gymnasium_robotics", "dm_control": "shimmy"}
# Any change to these switches something on, or puts a contact in the form that two geoms combine in another way.
NOT_CONTINUOUS = ("enable_wind", "geom_stiffness", "geom_damping")


def registered_tasks():
    """Return one name for each class of task that an adapter knows, and for each model of dm_control's suite."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for needed, registering in PACKAGES.items():
            if all(map(importlib.util.find_spec, (needed, registering))):
                importlib.import_module(registering)
    tasks = {}
    for name, spec in gymnasium.registry.items():
        entry = spec.entry_point if isinstance(spec.entry_point, str) else ""
        if name.startswith("dm_control/"):
            # Those of Composer, which compile a large model at each reset, have no domain in their names.
            # `escape` needs a renderer, and `lqr` has another random model each time.
            if name.count("-") == 2 and not any(word in name for word in ("compatibility", "escape", "lqr")):
                tasks[name.partition("-")[0]] = name
        elif entry.startswith(("gymnasium_robotics.", "gymnasium.envs.mujoco.", "gymnasium.envs.box2d.")):
            # The others need mujoco-py, or a MuJoCo before version 3.
            if "MujocoPy" not in entry and ".mujoco.pusher_v4" not in entry and spec.version not in old(entry):
                tasks[entry] = name
        elif entry.startswith("gymnasium.envs.classic_control."):
            tasks[entry] = name
    return sorted([*tasks.values(), *{"dm_control/reach_site_features-v0"} & gymnasium.registry.keys()])


def old(entry):
    return (2, 3) if ".envs.mujoco." in entry else ()


def first_steps(env):
    """Return the observations of three steps in each of two episodes."""
    env.action_space.seed(0)
    rows = []
    for seed in (0, 1):
        rows.append(env.reset(seed=seed)[0])
        rows += [env.step(env.action_space.sample())[0] for _ in range(3)]
    # Images change in whole levels of brightness.
    is_image = [getattr(row, "dtype", None) == np.uint8 for row in rows]
    return np.array(
        [flatten(env.observation_space, row) / (2e4 if image else 1) for row, image in zip(rows, is_image, strict=True)]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", registered_tasks())
@pytest.mark.slow
@pytest.mark.exhaustive(every=3)
def test_tiny_shifts_make_a_tiny_difference(task):
    try:
        plain, other = (make_robust(task).env for _ in range(2))
    except ShiftError as error:
        if "the extra" in str(error):
            pytest.skip(str(error))
        raise
    adapter = get_adapter(other)
    names = [name for name in adapter.list_params() if name not in NOT_CONTINUOUS]
    names = [name for name in names if not adapter.parameter(name).is_stepped]
    # `body_scale` writes most of the others' numbers, so it comes first.
    shifts = [
        shift(
            "scale",
            name,
            factor=1 - 1e-12,
            index=None if adapter.parameter(name).kind == "world" else "all",
            optional=True,
        )
        for name in sorted(names, key=lambda name: (name != "body_scale", name == "body_inertia_xyz"))
        if name != "body_inertia"
    ]
    expected = first_steps(plain)
    np.testing.assert_allclose(first_steps(build_pipeline(other, shifts, seed=0)), expected, rtol=1e-4, atol=1e-4)
