"""Every way to build an environment gives the same members, specs, checkpoints, copies, seeding and refusals."""

import copy
import json
import pickle
from functools import partial
from itertools import product

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from support import assert_same, shift, signal, world

from simshift import (
    ADR,
    BatchedTask,
    ExternalSamples,
    ShiftError,
    ShiftWarning,
    build_pipeline,
    make_robust,
    make_robust_vec,
)

WORLDS, LIMIT = 3, 3
PHYSICAL = [
    shift("uniform", "gravity", name="gravity"),
    shift("uniform", "body_mass_inertia", index="pole", name="mass"),
    shift("uniform", "actuator_gear", name="gear", resample=5),
]
SIGNALS = [
    signal("observation", "relative", name="noise"),
    signal("latency", "buffer", high=2, name="delay"),
    signal("latency", "interp", high=0.08, name="late"),
    signal("reward", "delay", steps=2, name="pay"),
]
MODES = [mode.value for mode in AutoresetMode]


class Swing(BatchedTask):
    """Observes a smoothed speed, so it has memory of its own."""

    model = world(
        '<body name="pole"><joint name="hinge" axis="0 1 0"/><geom size="0.1" pos="0 0 0.5"/></body>',
        '<actuator><motor joint="hinge" ctrlrange="-1 1"/></actuator>',
    )
    frame_skip = 10

    def reset(self, sim, worlds, random):
        sim.qpos[worlds] = random.uniform(-1, 1, 1)
        self.speed = getattr(self, "speed", np.zeros_like(sim.qvel))
        self.speed[worlds] = 0.0

    def observe(self, sim):
        self.speed += 0.5 * (sim.qvel - self.speed)
        return np.hstack([sim.qpos, self.speed, sim.xipos[:, 1]])

    def reward(self, sim, actions):
        return sim.qpos[:, 0].copy()


TASKS = {"fast": lambda: "InvertedPendulum-v5", "fallback": lambda: "Pendulum-v1", "batched": Swing}
EXTRAS = ["plain", "signals", "adr", "samples"]
everywhere = pytest.mark.parametrize(("path", "extra"), list(product(TASKS, EXTRAS)))
each_mode = pytest.mark.parametrize("mode", MODES)


def gear_sample(random):
    return random.uniform(2, 3, 1)


def build(path, extra, mode="NextStep", seed=0, worlds=WORLDS):
    """Each extra comes on top of those before it."""
    shifts = PHYSICAL if extra == "plain" else PHYSICAL + SIGNALS
    if extra in ("adr", "samples"):
        ranges = {"mass": {"init_range": [0.9, 1.1], "delta": 0.05}, "delay": {"init_range": [0, 1], "delta": 1}}
        adr = ADR(shifts, ranges, thresholds=(-1e9, 1e9))
        shifts = adr.shifts
    envs = make_robust_vec(
        TASKS[path](), worlds, shifts, seed, num_threads=1, autoreset_mode=mode, max_episode_steps=LIMIT
    )
    envs = adr.wrap(envs) if extra in ("adr", "samples") else envs
    if extra == "samples":
        ExternalSamples(envs, ["gear"]).use(gear_sample)
    return envs


def play(envs, steps=8):
    """Step with fixed actions, and where autoreset is disabled, reset the worlds that end."""
    results = []
    for step in range(steps):
        results.append(envs.step(np.full(envs.action_space.shape, np.sin(step), np.float32)))
        ended = results[-1][2] | results[-1][3]
        if ended.any() and envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED:
            results.append(envs.reset(options={"reset_mask": ended}))
    return tuple(results)


def coming_draws(envs):
    return tuple(envs.reset()[1]["shifts"] for _ in range(3))


@everywhere
def test_the_members(path, extra):
    envs = build(path, extra)
    step = {"fast": 0.04, "fallback": 0.05, "batched": 0.02}[path]
    labels = [spec.name for spec in (PHYSICAL if extra == "plain" else PHYSICAL + SIGNALS)]
    around_gymnasiums = build_pipeline(RecordEpisodeStatistics(build(path, extra)), [])
    for holder in (envs, envs.unwrapped, around_gymnasiums):
        assert list(holder.shifts) == labels
        assert (holder.max_episode_steps, holder.autoreset_mode) == (LIMIT, AutoresetMode.NEXT_STEP)
        np.testing.assert_allclose(holder.dt, [step] * WORLDS)
        np.testing.assert_array_equal(holder.frame_skip, {"fast": 2, "fallback": None, "batched": 10}[path])
        assert all(callable(getattr(holder, name)) for name in ("get_model", "get_data", "load_state_dict"))


def test_the_fallback_shows_a_worlds_mujoco_model_if_there_is_one():
    envs = make_robust_vec("OwnInvertedPendulum-v0", 2, PHYSICAL, seed=0)
    observations, info = envs.reset()
    assert envs.get_model(1).opt.gravity[2] == -9.81 * info["shifts"]["gravity"][1]
    assert isinstance(envs.get_data(1), mujoco.MjData) and envs.get_data(1).qpos[0] == observations[1, 0]
    assert envs.frame_skip.tolist() == [2, 2]
    with pytest.raises(ShiftError, match="no MuJoCo model"):
        build("fallback", "plain").get_model(0)


@each_mode
@everywhere
def test_a_spec_rebuilds_the_environment_or_there_is_none(path, extra, mode):
    envs = build(path, extra, mode)
    if path == "batched" or extra in ("adr", "samples"):
        assert envs.spec is None
        return
    assert (envs.spec.id, envs.spec.max_episode_steps) == (TASKS[path](), LIMIT)
    rebuilt = gymnasium.make_vec(EnvSpec.from_json(envs.spec.to_json()))
    rebuilt = gymnasium.make_vec(rebuilt.spec)
    assert_same((rebuilt.reset(), play(rebuilt)), (envs.reset(), play(envs)), 0)
    assert build_pipeline(envs, [signal("reward", "gauss")]).spec is None


@each_mode
@everywhere
def test_a_copy_goes_on_exactly(path, extra, mode):
    envs = build(path, extra, mode, seed=None)
    envs.reset()
    # The copies are made when an episode has just ended, and in the middle of the next.
    for steps in (LIMIT, 2):
        play(envs, steps)
        copies = copy.deepcopy(envs), pickle.loads(pickle.dumps(envs))
        assert [each.unwrapped.state_dict() for each in copies] == [envs.state_dict()] * 2
        expected = play(envs, 5)
        for each in copies:
            assert_same(play(each, 5), expected, 0)


@each_mode
@everywhere
def test_a_checkpoint_goes_on_with_the_same_draws_also_through_unwrapped(path, extra, mode):
    original, direct, unwrapped = (build(path, extra, mode, seed=None) for _ in range(3))
    original.reset()
    play(original)
    state = json.loads(json.dumps(original.unwrapped.state_dict(), allow_nan=False))
    assert state == original.state_dict()
    direct.load_state_dict(state)
    unwrapped.unwrapped.load_state_dict(state)
    for restored in (direct, unwrapped) if extra in ("adr", "samples") else ():
        restored.adr.load_state_dict(original.adr.state_dict())
    expected = coming_draws(original)
    for restored in (direct, unwrapped):
        assert_same(coming_draws(restored), expected, 0)


@pytest.mark.parametrize("path", TASKS)
def test_a_checkpoint_that_does_not_fit_changes_nothing(path):
    envs, other = build(path, "signals"), build(path, "signals")
    other.reset()
    before, damaged = envs.state_dict(), other.state_dict()
    next(iter(damaged.get("members", [damaged])[-1]["parts"].values())).clear()
    unfit = [build(path, "signals", worlds=2), build(path, "signals", seed=1)]
    for state in (damaged, *(each.state_dict() for each in unfit), {}, None):
        with pytest.raises(ShiftError):
            envs.load_state_dict(state)
        assert envs.state_dict() == before


def test_a_checkpoint_without_the_signal_shifts_loads_with_a_warning():
    plain, whole, envs = build("fast", "plain"), build("fast", "signals"), build("fast", "signals")
    plain.reset()
    whole.reset()
    with pytest.warns(ShiftWarning, match="nothing for the shifts 'noise', 'delay'"):
        envs.unwrapped.load_state_dict(plain.state_dict())
    assert_same(coming_draws(envs), coming_draws(whole), 0)


def test_a_checkpoint_reaches_the_shifts_in_worker_processes():
    members = [partial(make_robust, "Pendulum-v1", PHYSICAL)] * 2
    original, restored = (build_pipeline(AsyncVectorEnv(members), SIGNALS) for _ in range(2))
    original.reset()
    state = original.state_dict()
    with pytest.raises(ShiftError, match="format"):
        restored.load_state_dict({**state, "members": [state["members"][0], {}]})
    with pytest.warns(ShiftWarning, match="nothing for the shifts 'gravity'"):
        restored.load_state_dict({"format": 1, "parts": state["parts"]})
    restored.load_state_dict(state)
    assert_same(coming_draws(restored), coming_draws(original), 0)
    original.close()
    restored.close()


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_seed_gives_the_same_draws_on_every_path(extra):
    def draws(envs, **seed):
        return envs.reset(**seed)[1]["shifts"], *coming_draws(envs)

    expected = draws(build("fast", extra, seed=4))
    for path, seed in product(TASKS, [None, np.int64(4), np.arange(4, 7)]):
        assert_same(draws(build(path, extra, seed=4), seed=seed), expected, 0)
    if extra in ("plain", "signals"):
        single = make_robust("Pendulum-v1", PHYSICAL if extra == "plain" else PHYSICAL + SIGNALS, seed=4)
        for ours, theirs in zip(draws(single, seed=6), expected, strict=True):
            assert ours == {label: theirs[label][2] for label in ours}


def of_world(results, position):
    """The observations, rewards, ends and reported draws of one world, from the results of steps."""
    rows = []
    for *arrays, info in (result for result in results if len(result) == 5):
        shown = info.get("shifts", {})
        draws = {key: shown[key][position] for key in shown if key[0] != "_" and shown[f"_{key}"][position]}
        rows.append((*(array[position] for array in arrays), draws))
    return tuple(rows)


@each_mode
@everywhere
def test_one_worlds_reset_or_divergence_changes_nothing_in_another(path, extra, mode):
    def run(disturbed):
        envs, results = build(path, extra, mode), []
        envs.reset()
        for step in range(10):
            actions = np.full(envs.action_space.shape, np.sin(step), np.float32)
            if disturbed and step in (1, 6):
                envs.reset(seed=None if step == 1 else 9, options={"reset_mask": [True, False, False]})
            if disturbed and step in (0, 4, 5):
                actions[1] = np.nan
            results.append(envs.step(actions))
            if mode == "Disabled" and (ended := results[-1][2] | results[-1][3]).any():
                envs.reset(options={"reset_mask": ended})
        assert disturbed == any("diverged" in info.get("final_info", info) for *_, info in results)
        return of_world(results, 2)

    assert_same(run(disturbed=True), run(disturbed=False), 0)


@everywhere
def test_misuse_is_refused_before_any_world_moves(path, extra):
    envs, untouched = (build(path, extra, "Disabled") for _ in range(2))
    actions, first = np.zeros(envs.action_space.shape, np.float32), {"reset_mask": np.array([True, False, False])}
    for each in (envs, untouched):
        each.reset(options=first)
    with pytest.raises(ResetNeeded):
        envs.step(actions)
    for each in (envs, untouched):
        each.reset(seed=1)
    for error, call in [
        (ShiftError, lambda: envs.reset(seed=5, options={"shifts": {"mass": [1, 1, -1]}})),
        (ShiftError, lambda: envs.reset(seed=[1, 2])),
        (ShiftError, lambda: envs.reset(options={"reset_mask": [0, 1]})),
        (ValueError, lambda: envs.step(actions[:2])),
    ]:
        with pytest.raises(error):
            call()
    for each in (envs, untouched):
        for _ in range(LIMIT):
            each.step(actions)
        each.reset(options=first)
    with pytest.raises(ResetNeeded, match=r"worlds \[1, 2\] have ended"):
        envs.step(actions)
    assert envs.state_dict() == untouched.state_dict()
    assert_same(coming_draws(envs), coming_draws(untouched), 0)
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.reset()


@pytest.mark.parametrize("signals", [[], SIGNALS], ids=["plain", "signals"])
@pytest.mark.parametrize("task", ["InvertedPendulum-v5", "Pendulum-v1"])
def test_a_single_environment_its_spec_and_autoreset_on_either_side(task, signals):
    def episodes(env):
        return env.reset(), *(env.step(np.full(1, np.sin(step), np.float32)) for step in range(10))

    shifts, make = PHYSICAL + signals, partial(gymnasium.make, task, max_episode_steps=LIMIT)
    outside = gymnasium.wrappers.Autoreset(build_pipeline(make(), shifts, 2))
    inside = build_pipeline(gymnasium.wrappers.Autoreset(make()), shifts, 2)
    expected = episodes(outside)
    assert len({result[-1]["shifts"]["gravity"] for result in expected if "shifts" in result[-1]}) == 3
    for env in (inside, gymnasium.make(EnvSpec.from_json(outside.spec.to_json()))):
        assert_same(episodes(env), expected, 0)
