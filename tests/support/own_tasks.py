"""Gymnasium tasks as users write them. None of them runs on the fast path."""

import os
import time
import warnings

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv


class Hopper(HopperEnv):
    pass


class InvertedPendulum(InvertedPendulumEnv):
    pass


class SlowPendulum(PendulumEnv):
    """Costly enough for workers. `fault` says what a step does in a worker, from the fourth step of an episode on."""

    fault, steps = None, 0

    def __init__(self, fault=None, **arguments):
        super().__init__(**arguments)
        self.fault, self.maker, self.notes = fault, os.getpid(), []

    def step(self, action):
        time.sleep(0.0004)
        self.steps += 1
        *result, info = super().step(action)
        if self.fault == "global generator":
            result[1] += np.random.random()  # noqa: NPY002
        if self.fault == "lock":
            info["lock"] = (own for own in "ab")
        if os.getpid() != self.maker:
            if self.fault == "hang":
                time.sleep(1000)
            if self.fault == "raise":
                raise KeyError("no such gear")
            if self.fault == "warn":
                warnings.warn("the gear slips", stacklevel=1)
            if self.fault == "exit":
                os._exit(3)
        # The first world's type decides that of the whole array.
        return *result, info | {"count": 0.5 if self.state[0] > 0 else self.steps}


gymnasium.register("OwnHopper-v0", "own_tasks:Hopper", max_episode_steps=1000)
gymnasium.register("OwnInvertedPendulum-v0", "own_tasks:InvertedPendulum", max_episode_steps=1000)
gymnasium.register("SlowPendulum-v0", "own_tasks:SlowPendulum", max_episode_steps=7)
