"""The order in which a user's `BatchedTask` is called, and that its worlds do not disturb each other."""

from collections import deque

import numpy as np
import pytest
from gymnasium.spaces import Box
from support import command, shift, world

from simshift import ADR, BatchedTask, ShiftWarning, make_robust_vec

STILL = np.zeros((2, 1))
FIRST = {"reset_mask": np.array([True, False])}


class Cart(BatchedTask):
    """Rolls 0.002 in each step. World 0 ends in its second step."""

    model = world(
        '<body name="cart"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>',
        '<actuator><motor joint="rail"/></actuator>',
    )

    def reset(self, sim, worlds, random):
        sim.qvel[worlds] = 1.0

    def observe(self, sim):
        return sim.qpos.copy()

    def reward(self, sim, actions):
        return np.zeros(len(actions))

    def terminated(self, sim):
        return (sim.qpos[:, 0] > 0.003) & [True, False]


def two_worlds(task, mode="SameStep"):
    envs = make_robust_vec(task, 2, num_threads=1, autoreset_mode=mode)
    envs.reset(seed=0)
    return envs


def test_the_first_call_that_a_task_gets_is_the_users_reset():
    class Smoothed(Cart):
        def __init__(self):
            self.resets = 0

        def reset(self, sim, worlds, random):
            self.resets, self.command = self.resets + 1, np.zeros_like(sim.ctrl)

        def act(self, sim, actions):
            self.command += 0.5 * (actions - self.command)

    task = Smoothed()
    two_worlds(task).step(np.ones((2, 1)))
    assert (task.resets, task.command.tolist()) == (1, [[0.5], [0.5]])


def test_a_task_that_cannot_be_copied_is_reset_before_it_acts():
    class Scripted(Cart):
        def __init__(self):
            self.starts = (start for start in range(9))

        def reset(self, sim, worlds, random):
            self.start = next(self.starts)

        def observe(self, sim):
            return sim.qpos + self.start

    assert two_worlds(Scripted()).step(STILL)[0].tolist() == [[1], [1]]


def test_a_reset_may_need_what_exists_only_after_the_build():
    adr = ADR([], {"speed": {"init_range": [2, 2], "delta": 0, "shift": None}}, thresholds=(0, 1))

    class Launched(Cart):
        def reset(self, sim, worlds, random):
            sim.qvel[worlds, 0] = np.nan_to_num(adr.value("speed", worlds))

    envs = adr.wrap(make_robust_vec(Launched(), 2, num_threads=1))
    envs.reset()
    envs.reset()
    assert envs.batch.qvel.tolist() == [[2], [2]]


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_a_reset_does_not_move_on_what_another_world_remembers(mode):
    class Trail(Cart):
        newest = middle = oldest = np.zeros((2, 1))

        def observe(self, sim):
            self.oldest, self.middle, self.newest = self.middle, self.newest, sim.qpos.copy()
            return self.newest - self.oldest

    envs, seen = two_worlds(Trail(), mode), []
    for _ in range(6):
        observations, _, terminated, *_ = envs.step(STILL)
        seen.append(observations[1, 0])
        if mode == "Disabled" and terminated[0]:
            assert envs.reset(options=FIRST)[0][1] == observations[1]
    assert seen == pytest.approx([0.002, *[0.004] * 5])


def test_memory_that_cannot_be_kept_apart_is_reported_where_it_matters():
    class Stacked(Cart):
        def __init__(self):
            self.frames = deque([STILL] * 3, maxlen=3)

        def observe(self, sim):
            self.frames.append(sim.qpos.copy())
            return np.hstack(self.frames)

    with pytest.warns(ShiftWarning, match="Stacked.observe remembers"):
        two_worlds(Stacked())
    envs = two_worlds(Stacked(), "NextStep")
    with pytest.warns(ShiftWarning, match="Stacked.observe remembers"):
        envs.reset(options=FIRST)


def test_a_derived_field_in_reset_follows_what_the_reset_has_written():
    class Anchored(Cart):
        def reset(self, sim, worlds, random):
            sim.qpos[worlds] = random.uniform(1, 2, 1)
            self.anchor = sim.xpos[:, 1, :1].copy()

        def observe(self, sim):
            return sim.xpos[:, 1, :1] - self.anchor

    envs = two_worlds(Anchored())
    assert envs.reset()[0].tolist() == envs.reset()[0].tolist() == [[0], [0]]


def test_a_field_that_is_first_read_at_one_worlds_end_does_not_move_anothers():
    class Lagging(Cart):
        def observe(self, sim):
            return sim.xpos[:, 1, :1].copy()

        def reward(self, sim, actions):
            return sim.cvel[:, 1, 3].copy() if self.terminated(sim).any() else np.zeros(2)

    envs = two_worlds(Lagging())
    assert [envs.step(STILL)[0][1, 0] for _ in range(3)] == pytest.approx([0, 0.002, 0.004])


@pytest.mark.parametrize(("space", "diverges"), [(None, False), (Box(0, np.inf, (1,)), False), (Box(0, 9, (1,)), True)])
def test_an_infinite_observation_is_a_divergence_only_outside_the_space(space, diverges):
    class RangeFinder(Cart):
        observation_space = space

        def observe(self, sim):
            return np.where(sim.qpos > [[0], [1]], np.inf, 1.0)

    envs = make_robust_vec(RangeFinder(), 2, [shift("uniform", "body_mass", index="cart")], num_threads=1)
    envs.reset()
    observations, _, terminated, _, info = envs.step(STILL)
    assert observations[:, 0].tolist() == [1 if diverges else np.inf, 1]
    assert (terminated.tolist(), "diverged" in info) == ([diverges, False], diverges)


def test_the_fast_path_needs_no_renderer():
    program = "import mujoco, simshift; del mujoco.Renderer; simshift.make_robust_vec('Hopper-v5').reset()"
    assert command("-c", program).wait() == 0
