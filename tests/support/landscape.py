"""A task of one step whose return is a known function of three parameters, each 1 by nominal."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np

from simshift.adapters import Row, TableAdapter, register_adapter

SHAPES = {
    # 80% of its nominal from a = 0.6 to 1.4.
    "bowl": lambda a, b, c: 100 - 125 * (a - 1) ** 2,
    # Falls short between 1.4 and 1.9, and holds again beyond.
    "dip": lambda a, b, c: 100 - 60 * (1.4 < a < 1.9),
    "cost": lambda a, b, c: -10 - 10 * abs(a - 1),
    "ishigami": lambda a, b, c: np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a),
    "pit": lambda a, b, c: 100 * np.linalg.norm(np.subtract([a, b, c], [0.6, 1.3, 1.1])),
}


class Landscape(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, shape="bowl", noise=0.0):
        self.shape, self.noise, self.a, self.b, self.c = shape, noise, 1.0, 1.0, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # Whoever manages to remove the named file is the one process that dies.
        if seed == int(os.environ.get("FATAL_SEED", -1)) and Path(os.environ["FUSE"]).exists():
            Path(os.environ["FUSE"]).unlink()
            os.kill(os.getpid(), getattr(signal, os.environ.get("FATAL_SIGNAL", "SIGKILL")))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = SHAPES[self.shape](self.a, self.b, self.c) + self.noise * self.np_random.normal() + action[0]
        return np.zeros(1, np.float32), float(reward), True, False, {"success": reward > 80}


register_adapter(Landscape, lambda env: TableAdapter(env, {name: Row.attribute(name) for name in "abc"}))
gymnasium.register("Landscape-v0", Landscape)


def card(shape, noise=0.0):
    return {"env_id": "landscape:Landscape-v0", "env_kwargs": {"shape": shape, "noise": noise}}


def idle(observation):
    return np.zeros(1)
