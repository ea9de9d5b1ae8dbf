"""Automatic domain randomization: the rule that moves a bound, convergence, and each place where it runs."""

import copy
import json
import math
from functools import partial

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support import Echo, hopper, shift, signal

from simshift import ADR, NoEffectWarning, ShiftError, ShiftWarning, build_pipeline, make_robust, make_robust_vec
from simshift.adapters import Row, TableAdapter, register_adapter
from simshift.backends.mujoco.versions import Batch

PASS, FAIL, NEITHER = 1.0, 0.0, 0.5
MASS = shift("uniform", "body_mass_inertia", index="torso", low=0.5, high=2.0, name="mass")
GROWING = {"init_range": [1, 1], "delta": 0.1}
TORSO = hopper().body("torso").mass[0]


def make(params=None, shifts=(MASS,), **settings):
    return ADR(
        shifts, params or {"mass": GROWING}, **{"thresholds": (0.3, 0.7), "queue_length": 4, "seed": 0} | settings
    )


def in_a_loop(params=None, shifts=(MASS,), worlds=64, **settings):
    adr = make(params, shifts, **settings)
    randomizer = adr.randomizer(Batch(hopper(), worlds, 1))
    randomizer.resample()
    return adr, randomizer


def rounds(adr, randomizer, score, count=1):
    for _ in range(count):
        adr.report(None, np.full(len(adr.roles), score))
        randomizer.resample()


def at_bound(adr, name, side):
    return np.flatnonzero([role == (name, side) for role in adr.roles])


class Ledge(Echo):
    """Pays 1 after a few steps if both of its parameters are in the range that can be solved."""

    def __init__(self):
        super().__init__()
        self.weight = self.grip = 1.0

    def step(self, action):
        observation = super().step(action)[0]
        ended = len(self.received) >= 1 + (self.weight > 1)
        solved = ended and 0.58 <= self.weight <= 1.72 and self.grip <= 1.32
        return observation, float(solved), ended, False, {"solved": solved}


register_adapter(Ledge, lambda env: TableAdapter(env, {name: Row.attribute(name) for name in ("weight", "grip")}))
LEDGE = [shift("uniform", name, low=0.2, high=3.0) for name in ("weight", "grip")]


@pytest.mark.parametrize(
    ("mode", "objective"),
    [
        (AutoresetMode.NEXT_STEP, "return"),
        (AutoresetMode.SAME_STEP, "solved"),
        (AutoresetMode.DISABLED, lambda info: info["solved"]),
    ],
)
def test_the_bounds_converge_to_the_solvable_range(mode, objective):
    adr = make({"weight": GROWING, "grip": GROWING}, LEDGE, boundary_fraction=0.9, queue_length=5)
    members = [lambda: build_pipeline(Ledge(), adr.shifts)] * 8
    envs, history = adr.wrap(SyncVectorEnv(members, autoreset_mode=mode), objective), []
    envs.reset(seed=0)
    for _ in range(350):
        ended = envs.step(np.zeros((8, 2)))[2]
        if mode == AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})
        history.append([*adr.ranges["weight"], *adr.ranges["grip"]])
    # A bound hovers around the edge, one step to either side. Where all is solvable, it goes to its limit.
    np.testing.assert_allclose(np.mean(history[-100:], axis=0), [0.58, 1.72, 0.2, 1.32], atol=0.1)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("task", ["Hopper-v5", "Pendulum-v1"])
def test_every_episode_runs_with_the_draws_of_its_role(task, mode):
    mass = MASS if task == "Hopper-v5" else shift("uniform", "m", low=0.5, high=2.0, name="mass")
    lag = signal("latency", "buffer", name="lag")
    params = {"mass": GROWING, "lag": {"init_range": [0, 0], "limits": [0, 3], "delta": 1}}
    adr = make(params, [mass, lag], thresholds=(1, 2), queue_length=2, boundary_fraction=0.7)
    envs = adr.wrap(make_robust_vec(task, 4, adr.shifts, autoreset_mode=mode, max_episode_steps=3), "length")
    info, seen = envs.reset(seed=0)[1], set()
    for _ in range(90):
        before = adr.ranges
        ended, info = envs.step(envs.action_space.sample() * 0)[3:]
        if ended.any() and mode == AutoresetMode.DISABLED:
            before, info = adr.ranges, envs.reset(options={"reset_mask": ended})[1]
        elif ended.any() != (mode == AutoresetMode.SAME_STEP):
            continue
        for world, role in enumerate(adr.roles if "shifts" in info else ()):
            drawn = {name: info["shifts"][name][world] for name in params}
            if task == "Hopper-v5":
                assert envs.get_model(world).body("torso").mass[0] == pytest.approx(TORSO * drawn["mass"])
            else:
                assert envs.unwrapped.envs[world].unwrapped.m == drawn["mass"]
            assert all(before[name][0] <= drawn[name] <= before[name][1] for name in params)
            assert role is None or drawn[role[0]] == before[role[0]][role[1] == "upper"]
            seen.add(role)
    assert seen == {None, ("mass", "lower"), ("mass", "upper"), ("lag", "upper")}
    assert adr.ranges["lag"] == (0, 3) and adr.ranges["mass"][0] < 0.8 and adr.ranges["mass"][1] > 1.2


def test_worker_processes_give_what_one_process_gives():
    results = []
    for kind in (SyncVectorEnv, partial(AsyncVectorEnv, context="spawn")):
        adr = make(shifts=[shift("uniform", "m", low=0.5, high=2, name="mass")], queue_length=1)
        envs = adr.wrap(kind([partial(make_robust, "Pendulum-v1", adr.shifts, max_episode_steps=1)] * 2), "length")
        envs.reset(seed=3)
        results.append([envs.step(np.zeros((2, 1)))[4]["shifts"]["mass"] for _ in range(30)])
        envs.close()
    np.testing.assert_array_equal(*results)
    assert np.ptp(results[0]) > 0.2


def test_the_boundary_fraction_is_the_share_of_boundary_workers():
    adr, randomizer = in_a_loop({"mass": GROWING | {"init_range": [0.8, 1.2]}}, worlds=2000, boundary_fraction=0.4)
    draws = randomizer.values["mass"]
    assert [(draws == 0.8).mean(), (draws == 1.2).mean()] == pytest.approx([0.2, 0.2], abs=0.03)
    rollouts = draws[[role is None for role in adr.roles]]
    assert [rollouts.mean(), rollouts.std()] == pytest.approx([1, 0.4 / 12**0.5], abs=0.01)


def test_a_bound_moves_only_on_a_full_queue_and_stays_between_its_start_and_its_limit():
    adr, randomizer = in_a_loop()
    upper = at_bound(adr, "mass", "upper")
    adr.report(upper[:3], [PASS] * 3)
    adr.report(upper[:3], [PASS] * 3)
    assert adr.ranges["mass"] == (1, 1)
    adr.report(upper[3], PASS)
    assert adr.ranges["mass"] == (1, 1.1)
    randomizer.resample()
    rounds(adr, randomizer, NEITHER, 3)
    assert adr.ranges["mass"] == (1, 1.1)
    rounds(adr, randomizer, PASS, 15)
    assert adr.ranges["mass"] == pytest.approx((0.5, 2.0))
    rounds(adr, randomizer, FAIL, 15)
    assert adr.ranges["mass"] == pytest.approx((1, 1))


@pytest.mark.parametrize("clear", [False, True])
def test_an_episode_counts_only_for_the_bound_that_it_ran_at(clear):
    adr, _ = in_a_loop(worlds=128, clear_other_queues=clear)
    lower, upper = at_bound(adr, "mass", "lower"), at_bound(adr, "mass", "upper")
    adr.report(lower[0], 0.125)
    adr.report([*upper[:4], lower[1]], [PASS] * 4 + [0.25])
    adr.report([*upper[4:], lower[2]], [PASS] * len(upper[4:]) + [0.375])
    saved = adr.state_dict()["params"]["mass"]
    assert saved == {"range": [1, 1.1], "queues": [[0.25, 0.375] if clear else [0.125, 0.25, 0.375], []]}


def test_clearing_other_queues_lets_one_bound_move_at_a_time():
    adr, randomizer = in_a_loop(clear_other_queues=True)
    rounds(adr, randomizer, PASS)
    assert np.ptp(adr.ranges["mass"]) == pytest.approx(0.1)


@pytest.mark.parametrize(("start", "grown"), [([1, 2], (0.25, 8)), ([-2, -1], (-8, -0.25)), ([-1, 1], (-4, 4))])
def test_multiplicative_steps_go_outward_on_either_side_of_zero(start, grown):
    adr, randomizer = in_a_loop(
        {"x": {"shift": None, "init_range": start, "delta": 2, "delta_style": "multiplicative"}}
    )
    adr.value("x")
    rounds(adr, randomizer, PASS, 2)
    assert adr.ranges["x"] == grown
    rounds(adr, randomizer, FAIL, 3)
    assert adr.ranges["x"] == tuple(start)


def test_extended_boundary_workers_run_one_step_beyond_within_the_limits():
    adr, randomizer = in_a_loop({"mass": GROWING | {"limits": [0.95, 2]}}, extended_boundary=True)
    assert set(randomizer.values["mass"]) == {0.95, 1.0, 1.1}
    assert adr.ranges["mass"] == (1, 1)


@pytest.mark.parametrize(("delta", "settings"), [(0, {}), (0.1, {"update_ranges": False})])
def test_frozen_ranges_have_no_boundary_workers(delta, settings):
    adr, randomizer = in_a_loop({"mass": {"init_range": [0.9, 1.1], "delta": delta}}, **settings)
    rounds(adr, randomizer, PASS, 2)
    assert set(adr.roles) == {None} and adr.ranges["mass"] == (0.9, 1.1)


@pytest.mark.parametrize(
    ("mode", "keys", "median"),
    [("uniform", {}, 2.125), ("loguniform", {}, 1.0), ("gauss", {"mu": 0.25, "sigma": 1}, 0.9245)],
)
def test_each_mode_keeps_its_shape_within_the_live_range(mode, keys, median):
    drawn = shift(mode, "body_mass_inertia", index="all", per_entity=True, name="mass", **keys)
    adr, randomizer = in_a_loop({"mass": {"init_range": [0.25, 4], "limits": [0.1, 9], "delta": 0.1}}, [drawn], 1000)
    draws = randomizer.values["mass"]
    rollouts = draws[[role is None for role in adr.roles]]
    assert rollouts.min() > 0.25 and rollouts.max() < 4 and len(np.unique(rollouts)) == rollouts.size
    assert np.median(rollouts) == pytest.approx(median, rel=0.07)
    # On a Gaussian too, a boundary worker runs at the bound itself.
    assert set(draws[at_bound(adr, "mass", "upper")].ravel()) == {4}


def test_a_choice_offers_the_values_within_the_range():
    choice = shift("choice", "body_mass_inertia", index="torso", values=[0.5, 1, 1.2, 3], name="mass")
    adr, randomizer = in_a_loop(shifts=[choice])
    assert set(randomizer.values["mass"]) == {1}
    rounds(adr, randomizer, PASS, 3)
    assert set(randomizer.values["mass"]) == {1, 1.2}


def test_buckets_span_the_limits_and_follow_the_bound_past_the_declared_range():
    bucketed = shift("uniform", "body_mass_inertia", index="torso", low=1, high=1.2, buckets=11, name="mass")
    adr, randomizer = in_a_loop({"mass": GROWING | {"limits": [1, 2]}}, [bucketed], 256)
    rounds(adr, randomizer, PASS, 8)
    assert np.unique(randomizer.values["mass"]) == pytest.approx(np.linspace(1, 1.8, 9))


def test_values_for_the_tasks_own_code():
    params = {"mass": GROWING, "steps": {"shift": None, "type": "categorical", "init_range": [1, 3], "delta": 1}}
    adr, randomizer = in_a_loop(params)
    before = adr.value("steps")
    assert set(before) == {1, 2, 3}
    randomizer.resample(np.arange(32))
    assert (adr.value("steps") != before)[:32].any() and (adr.value("steps", np.arange(32, 64)) == before[32:]).all()
    with pytest.warns(NoEffectWarning, match="nothing has read 'steps'"):
        rounds(*in_a_loop(params), PASS)


def test_masks_and_scores_may_be_warp_arrays():
    warp = pytest.importorskip("warp", reason="needs the extra 'warp'")
    adr, randomizer = in_a_loop()
    mask = warp.array([role == ("mass", "upper") for role in adr.roles], dtype=warp.bool)
    adr.report(mask, warp.array(np.full(64, PASS), dtype=warp.float32))
    randomizer.resample(mask)
    assert adr.ranges["mass"] == (1, 1.1)
    assert randomizer.values["mass"][mask.numpy()].max() > 1 == randomizer.values["mass"][~mask.numpy()].max()


def test_logs():
    params = {
        "mass": {"init_range": [0.75, 1.25], "delta": 0.1},
        "x": {"shift": None, "init_range": [0, 9], "delta": 0},
    }
    adr, randomizer = in_a_loop(params | {"y": GROWING | {"shift": None}}, smoothing=0.75, queue_length=999)
    rounds(adr, randomizer, 4.0)
    adr.report(None, [8.0 if role is None else 1e6 for role in adr.roles])
    logs = adr.logs()
    assert logs["adr/npd"] == pytest.approx((math.log(0.5) + math.log(1e-3)) / 3)
    assert (logs["adr/params/mass/lower"], logs["adr/params/x/upper"], logs["adr/rollout_perf"]) == (0.75, 9, 5)


def test_a_pinned_or_diverged_episode_does_not_count():
    adr, randomizer = in_a_loop()
    with pytest.warns(ShiftWarning, match="not finite"):
        adr.report(None, np.full(64, np.inf))
    randomizer.resample(pins={"mass": 1.5})
    assert set(randomizer.values["mass"]) == {1.5}
    rounds(adr, randomizer, PASS)
    assert adr.ranges["mass"] == (1, 1)


def test_a_checkpoint_goes_on_alike():
    adr, randomizer = in_a_loop(queue_length=20)
    rounds(adr, randomizer, PASS, 5)
    state = json.loads(json.dumps(adr.state_dict()))
    other = make(queue_length=20, seed=99)
    other.load_state_dict(state)
    resumed = other.randomizer(Batch(hopper(), 64, 1))
    for pair in ((adr, randomizer), (other, resumed)):
        pair[1].resample()
        rounds(*pair, PASS, 3)
    assert other.state_dict() == adr.state_dict() != state
    np.testing.assert_array_equal(resumed.values["mass"], randomizer.values["mass"])

    fewer = in_a_loop(worlds=3)[0]
    fewer.load_state_dict(state)
    assert list(fewer.ranges["mass"]) == state["params"]["mass"]["range"] != [1, 1]
    for params, saved, words in [
        ({"mass": GROWING | {"limits": [1, 1]}}, state, "keep it within"),
        ({"m": GROWING | {"shift": "mass"}}, state, "other parameters"),
        (None, state | {"params": {"mass": {}}}, "damaged"),
        (None, {}, "format 1"),
    ]:
        with pytest.raises(ShiftError, match=words):
            make(params).load_state_dict(saved)


def test_a_copy_of_the_environment_goes_on_alike():
    adr = make(queue_length=1, seed=None)
    envs = adr.wrap(make_robust_vec("Hopper-v5", 4, adr.shifts, seed=5, max_episode_steps=2), "length")
    envs.reset()
    actions = np.zeros((4, 3))
    envs.step(actions), envs.step(actions)
    ours, theirs = ([it.step(actions)[0] for _ in range(12)] for it in (copy.deepcopy(envs), envs))
    np.testing.assert_array_equal(ours, theirs)


def test_limits_outside_the_physical_domain_are_refused_at_build():
    adr = make({"mass": GROWING | {"limits": [-1, 2]}})
    with pytest.raises(ShiftError, match="must be above 0"):
        make_robust_vec("Hopper-v5", 2, adr.shifts)
    with pytest.raises(ShiftError, match="must be above 0"):
        adr.randomizer(model := hopper(), data=mujoco.MjData(model))
    with pytest.raises(ShiftError, match="build it from adr.shifts"):
        adr.wrap(make_robust_vec("Hopper-v5", 2, [MASS]))


@pytest.mark.parametrize(
    ("keys", "declared", "words"),
    [
        ({"shift": "mas"}, MASS, "Did you mean 'mass'"),
        ({"init_range": [2, 1]}, MASS, "is empty"),
        ({"limits": [1.5, 2]}, MASS, "within the limits"),
        ({"init_range": [1, 9]}, MASS, "give 'limits'"),
        ({"delta": -1}, MASS, "delta"),
        ({"delta_style": "multiplicative"}, MASS, "above 1"),
        ({"delta_style": "multiplicative", "delta": 2, "init_range": [0, 1], "shift": None}, MASS, "a bound of 0"),
        ({"type": "categorical"}, MASS, "mode 'choice'"),
        ({"step": 1}, MASS, "unknown key"),
        ({}, shift("gauss", "gravity", name="mass"), "give 'limits'"),
        ({}, shift("choice", "gravity", values=[0.5, 2], name="mass"), "holds no value"),
        ({}, shift("scale", "gravity", name="mass"), "draws nothing from a range"),
        ({}, shift("uniform", "gravity", resample="once", name="mass"), "resample: once"),
        ({}, shift("uniform", "gravity", schedule={"start": 0.5}, name="mass"), "has a schedule"),
    ],
)
def test_bad_parameters(keys, declared, words):
    with pytest.raises(ShiftError, match=f"ADR parameter 'mass'.*{words}"):
        make({"mass": GROWING | keys}, [declared])


def test_misuse():
    adr, _ = in_a_loop(worlds=4)
    fresh = make()
    for call, words in [
        (lambda: ADR([MASS], {"mass": GROWING}), "'thresholds' is required"),
        (lambda: make(boundary_fraction=0), "no bound is ever tested"),
        (lambda: make({"mass": GROWING, "twin": GROWING | {"shift": "mass"}}), "drives the shift 'mass' already"),
        (lambda: fresh.report([0], [1]), "call wrap or randomizer"),
        (lambda: fresh.wrap(gymnasium.make("Pendulum-v1")), "a vector environment"),
        (lambda: adr.randomizer(hopper()), "in use"),
        (lambda: adr.report([0, 0], [1, 1]), "distinct positions"),
        (lambda: adr.report([0, 1], [1]), "as many objectives"),
        (lambda: adr.value("mass"), "under its label"),
    ]:
        with pytest.raises(ShiftError, match=words):
            call()
    envs = fresh.wrap(make_robust_vec("Hopper-v5", 2, fresh.shifts, max_episode_steps=1), "x_positon")
    envs.reset()
    with pytest.raises(ShiftError, match="Did you mean 'x_position'"):
        envs.step(np.zeros((2, 3)))
