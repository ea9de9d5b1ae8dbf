"""What many tests need: short ways to declare shifts, real models, and rollouts."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import own_tasks  # noqa: F401
import pytest

from simshift import ShiftSpec

ROOT = Path(__file__).parents[2]
GYMNASIUM_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
TASKS = [
    f"{name}-v5"
    for name in (
        "Ant",
        "HalfCheetah",
        "Hopper",
        "Humanoid",
        "HumanoidStandup",
        "InvertedDoublePendulum",
        "InvertedPendulum",
        "Pusher",
        "Reacher",
        "Swimmer",
        "Walker2d",
    )
]


# For a test whose numbers or files were recorded with the locked versions, or that is about one of their features.
IS_LATEST = mujoco.__version__.startswith("4.2") and np.__version__ >= "2"
needs_latest = pytest.mark.skipif(not IS_LATEST, reason="needs MuJoCo 4.2 and NumPy 2")
needs_threads = pytest.mark.skipif(not importlib.util.find_spec("mujoco.batch"), reason="needs mujoco.batch")


def parses(mjcf):
    """Whether the installed MuJoCo knows all elements and attributes of an MJCF."""
    try:
        mujoco.MjSpec.from_string(mjcf)
    except ValueError:
        return False
    return True


def _workshop_file():
    """The workshop's MJCF. For an earlier MuJoCo, it is a copy without what that version lacks."""
    path = ROOT / "tests" / "models" / "workshop.xml"
    text = path.read_text()
    for newer, older in ((r"<pid (.*) input=\"pos\"", r"<position \1"), (' adhesion="5"', "")):
        text = text if parses(text) else re.sub(newer, older, text)
    if text != path.read_text():
        path = Path(_FOLDER.name) / path.name
        path.write_text(text)
    return path


_FOLDER = tempfile.TemporaryDirectory()
WORKSHOP = _workshop_file()


def shift(mode, param=None, *, schedule=None, seed=None, name=None, target="dynamics", **params):
    return ShiftSpec(target, mode, ({"param": param} if param else {}) | params, schedule, seed, name)


def noise(**params):
    return shift("gauss", target="transition", **params)


def shared_file(relative):
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"needs other projects' files in {path.parent}")
    return path


def shadow_hand():
    """The MJCF of Gymnasium-Robotics' Shadow Hand with a block: tendons, position servos and meshes."""
    package = importlib.util.find_spec("gymnasium_robotics")
    if package is None:
        pytest.skip("needs gymnasium-robotics, from the extra 'test'")
    return Path(package.origin).parent / "envs" / "assets" / "hand" / "manipulate_block.xml"


def workshop():
    return mujoco.MjModel.from_xml_path(str(WORKSHOP))


def hopper():
    return mujoco.MjModel.from_xml_path(str(GYMNASIUM_ASSETS / "hopper.xml"))


def world(bodies, rest=""):
    return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody>{rest}</mujoco>")


def arrays(model):
    """Copies of all of a model's arrays and options."""
    found = {name: getattr(model, name) for name in dir(model) if not name.startswith("_")}
    options = ("gravity", "wind", "density", "viscosity", "timestep")
    found |= {f"opt.{name}": np.array(getattr(model.opt, name)) for name in options}
    return {name: value.copy() for name, value in found.items() if isinstance(value, np.ndarray)}


def differing(model, before):
    return [
        name
        for name, value in arrays(model).items()
        if value.tobytes() != before[name].tobytes() and not np.array_equal(value, before[name])
    ]


def actions_for(env, steps, seed=0):
    env.action_space.seed(seed)
    return [env.action_space.sample() for _ in range(steps)]


def trajectory(env, steps=50, seed=0):
    """Observations and rewards under seeded random actions, through the ends of episodes."""
    rows = [np.append(env.reset(seed=seed)[0], 0.0)]
    for action in actions_for(env, steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append(np.append(observation, reward))
        if terminated or truncated:
            rows.append(np.append(env.reset()[0], 0.0))
    return np.array(rows)


def assert_same(ours, theirs, tolerance=1e-9, path="result"):
    """Compare nested results of `reset` or `step`, keys and masks included."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(theirs, tuple) or (isinstance(theirs, np.ndarray) and theirs.dtype == object):
        assert len(ours) == len(theirs), path
        for position, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(mine, other, tolerance, f"{path}[{position}]")
    elif theirs is None:
        assert ours is None, path
    else:
        assert np.shape(ours) == np.shape(theirs), path
        # Gymnasium's tasks multiply a float32 scalar by a Python float, which NumPy 1 does in double precision.
        if np.__version__ < "2" and np.asarray(theirs).dtype == np.float64 and re.search(r"reward|result\[1\]", path):
            ours, tolerance = np.asarray(ours, np.float64), tolerance and 1e-6
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype, path
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=path)


def signal(target, mode, *, schedule=None, name=None, **params):
    return ShiftSpec(target, mode, params, schedule, None, name)


def command(*arguments, **options):
    """Run Python in a new process that finds the tests' modules."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support")}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, text=True, **options)


def needs_renderer():
    if os.environ.get("MUJOCO_GL") not in ("osmesa", "egl"):
        pytest.skip("needs a software renderer: Debian's libosmesa6")


class Echo(gymnasium.Env):
    """Observes and pays its step count, and notes the actions that it gets."""

    def __init__(self, observations=None, actions=None, length=None):
        self.observation_space = observations or gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = actions or gymnasium.spaces.Box(-1, 1, (2,))
        self.length = length

    def _observe(self, space):
        if isinstance(space, gymnasium.spaces.Dict):
            return {key: self._observe(part) for key, part in space.items()}
        return np.full(space.shape, len(self.received), space.dtype)[()]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.received = []
        return self._observe(self.observation_space), {}

    def step(self, action):
        self.received.append(action)
        count = len(self.received)
        return self._observe(self.observation_space), float(count), count == self.length, False, {"cost": 2.0}


def needs_stack(module):
    """Import a training stack. A test skips without it, unless SIMSHIFT_STACKS lists it as installed."""
    if module in os.environ.get("SIMSHIFT_STACKS", "").split():
        return importlib.import_module(module)
    return pytest.importorskip(module, reason=f"needs {module}; .ci/run gives it an environment of its own")
