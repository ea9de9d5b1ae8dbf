"""DORAEMON: its update against a known truth, its draws, its checkpoints, and each place where it runs."""

import copy
import json
import pickle
import subprocess
import sys

import mujoco
import numpy as np
import own_tasks  # noqa: F401
import pytest
from scipy import integrate, special, stats
from support import ROOT, actions_for, hopper, shift, signal

from simshift import ADR, DORAEMON, Randomizer, ShiftError, ShiftWarning, load_shifts, make_robust_vec
from simshift.backends.mujoco.versions import Batch
from simshift.curricula.doraemon import solver

MASS = shift("uniform", "body_mass", index="torso", low=0.5, high=1.5, name="mass")
GRAVITY = shift("uniform", "gravity", low=0.5, high=1.5, name="gravity")
LEGS = {"index": ["thigh", "leg"], "name": "legs"}


def in_loop(shifts=(MASS, GRAVITY), worlds=400, **settings):
    method = DORAEMON(shifts, **{"threshold": 1, "episodes_per_update": worlds, "seed": 0} | settings)
    return method, method.randomizer(Batch(hopper(), worlds))


def train(method, randomizer, rounds, band=(0.9, 1.1)):
    for _ in range(rounds):
        randomizer.resample()
        mass = randomizer.values["mass"]
        method.report(None, (band[0] <= mass) & (mass <= band[1]))


def best_entropy(low, high, rate):
    alpha, beta = np.meshgrid(*[np.geomspace(0.3, 60, 300)] * 2)
    family = stats.beta(alpha, beta)
    entropy = special.betaln(alpha, beta) + (alpha + beta - 2) * special.digamma(alpha + beta)
    entropy -= (alpha - 1) * special.digamma(alpha) + (beta - 1) * special.digamma(beta)
    return entropy[family.cdf(high) - family.cdf(low) >= rate].max()


@pytest.mark.parametrize(("band", "rate"), [((0.9, 1.1), 0.5), ((0.95, 1.3), 0.8), ((1.02, 1.2), 0.5)])
def test_it_ends_at_the_asked_rate_and_near_the_best_entropy(band, rate):
    method, randomizer = in_loop(worlds=1000, success_rate=rate)
    assert method.distributions == {"mass": (100, 100), "gravity": (100, 100)}
    train(method, randomizer, 80, band)
    mass, gravity = (stats.beta(*own) for own in method.distributions.values())
    low, high = np.subtract(band, 0.5)
    assert mass.cdf(high) - mass.cdf(low) == pytest.approx(rate, abs=0.04)
    assert mass.entropy() == pytest.approx(best_entropy(low, high, rate), abs=0.1)
    assert gravity.entropy() > -0.02
    assert method.logs()["doraemon/entropy"] == pytest.approx(mass.entropy() + gravity.entropy())


def test_no_update_exceeds_the_bound_on_the_divergence():
    method, randomizer = in_loop(max_kl=0.005)
    steps = []
    for band in [(0.9, 1.1)] * 3 + [(1.03, 1.2)] * 3:
        before = [stats.beta(*own) for own in method.distributions.values()]
        train(method, randomizer, 1, band)
        after = [stats.beta(*own) for own in method.distributions.values()]
        grid = np.linspace(0.1, 0.9, 4001)
        terms = (new.pdf(grid) * (new.logpdf(grid) - old.logpdf(grid)) for new, old in zip(after, before, strict=True))
        steps.append(integrate.simpson(sum(terms), x=grid))
    assert 0.0049 < min(steps) <= max(steps) <= 0.005
    assert np.mean(method.ranges["mass"]) > 1.005


def test_nothing_changes_without_a_success_or_if_the_solver_fails(monkeypatch):
    method, randomizer = in_loop()
    train(method, randomizer, 2, (5, 6))
    monkeypatch.setattr(solver.optimize, "minimize", lambda _, x, **__: solver.optimize.OptimizeResult(x=x + np.nan))
    train(method, randomizer, 2)
    assert set(method.distributions.values()) == {(100, 100)}
    assert method.logs()["doraemon/updates"] == 4


def test_episodes_from_earlier_distributions_are_weighted_by_those():
    method, randomizer = in_loop(worlds=3000, episodes_per_update=30, max_kl=0.002)
    randomizer.resample()
    successes = abs(randomizer.values["mass"] - 1) < 0.03
    for first in range(0, 3000, 500):
        method.report(np.arange(first, first + 500), successes[first : first + 500])
    for _ in range(6):
        randomizer.resample()
        successes = abs(randomizer.values["mass"] - 1) < 0.03
        for first in range(0, 3000, 500):
            method.report(np.arange(first, first + 500), successes[first : first + 500])
        mass = stats.beta(*method.distributions["mass"])
        assert mass.cdf(0.53) - mass.cdf(0.47) > 0.45


@pytest.mark.parametrize(
    ("declared", "centre"),
    [
        (shift("uniform", "gravity", low=0.9, high=2), 1),
        (shift("uniform", "gravity", low=2, high=3), 2.5),
        (shift("loguniform", "gravity", low=0.1, high=4), 1),
        (shift("gauss", "gravity", clip=[0.2, 1.4]), 1),
        (shift("choice", "gravity", values=[3, 1, 0.5, 2]), 1),
        (shift("uniform", "body_com", index="torso", component="x", operation="add", low=-0.01, high=0.05), 0),
        (shift("uniform", "dof_damping", index="leg_joint", operation="set", low=0, high=5), 1),
    ],
)
def test_it_starts_at_the_nominal_value_and_its_file_draws_alike(declared, centre, tmp_path):
    method, randomizer = in_loop([declared])
    randomizer.resample()
    (draws,) = randomizer.values.values()
    assert np.median(draws) == pytest.approx(centre, rel=0.02, abs=1e-3)
    for _ in range(15):
        method.report(None, np.ones(400))
        randomizer.resample()
    method.save_shifts(tmp_path / "now.yaml")
    plain = Randomizer(Batch(hopper(), 400), load_shifts(tmp_path / "now.yaml"), 1)
    plain.resample()
    (ours,), (theirs,) = randomizer.values.values(), plain.values.values()
    assert ours.std() > 1.5 * draws.std()
    assert abs(ours.mean() - theirs.mean()) < 0.3 * ours.std()
    assert theirs.std() == pytest.approx(ours.std(), rel=0.25)


def test_lists_of_ranges_and_of_starts_give_each_entity_its_own_distribution():
    fitted = shift("uniform", "body_mass", low=[0.6, 1.2], high=[0.7, 1.5], **LEGS)
    limits = shift("uniform", "body_mass", low=0.5, high=2, per_entity=True, **LEGS)
    for method, randomizer in (in_loop([fitted]), in_loop([limits], start=[fitted])):
        randomizer.resample()
        assert randomizer.values["legs"].mean(0) == pytest.approx([0.65, 1.35], abs=0.015)
        assert list(method.distributions) == ["legs[0]", "legs[1]"]
    (written,) = method.current_shifts()
    assert written.params["low"] + written.params["high"] == pytest.approx([0.6, 1.2, 0.7, 1.5], abs=0.01)
    Randomizer(hopper(), [written])
    method, _ = in_loop([limits], start=[shift("scale", "body_mass", factor=[0.8, 1.7], **LEGS)])
    assert np.mean(list(method.ranges.values()), 1) == pytest.approx([0.8, 1.7], abs=0.01)
    again, _ = in_loop([MASS], start=[shift("beta", "body_mass", low=0.5, high=1.5, alpha=3, beta=7, name="mass")])
    assert again.distributions["mass"] == pytest.approx((3, 7), rel=0.01)


@pytest.mark.parametrize("kind", [ADR, DORAEMON])
def test_entities_that_share_a_draw_still_share_it(kind):
    geoms = '<body name="{0}"><joint/><geom name="{0}1" size="1"/><geom name="{0}2" size="1"/></body>'
    model = mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{''.join(map(geoms.format, 'ab'))}</worldbody></mujoco>"
    )
    tied = [shift("uniform", "geom_size", index="all", component=0, per_entity="body", name="tied")]
    ranges = {"params": {"tied": {"init_range": [0.8, 1.2], "delta": 0}}, "thresholds": (0, 1)}
    randomizer = kind(tied, **(ranges if kind is ADR else {"threshold": 1})).randomizer(Batch(model, 5), seed=0)
    randomizer.resample()
    a1, a2, b1, b2 = randomizer.values["tied"].T
    assert (a1 == a2).all() and (b1 == b2).all() and (a1 != b1).all()


def test_a_killed_run_resumes_with_the_same_distributions(tmp_path):
    script = f"""
import json, os, sys
sys.path[:0] = [{str(ROOT / "tests" / "curricula")!r}, *{sys.path!r}]
from test_doraemon import in_loop, train
method, randomizer = in_loop(worlds=50, episodes_per_update=120)
train(method, randomizer, 10)
with open("state.json", "w") as file:
    json.dump(method.state_dict(), file)
train(method, randomizer, 3)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -9
    state = json.loads((tmp_path / "state.json").read_text())
    whole, late = (in_loop(worlds=50, episodes_per_update=120) for _ in "ab")
    train(*whole, 25)
    early = DORAEMON([MASS, GRAVITY], threshold=1, episodes_per_update=120, seed=0)
    early.load_state_dict(state)
    assert early.state_dict() == state
    late[0].load_state_dict(state)
    for method, randomizer in ((early, early.randomizer(Batch(hopper(), 50))), late):
        train(method, randomizer, 15)
        assert method.state_dict() == whole[0].state_dict()
    fewer, _ = in_loop(worlds=7)
    fewer.load_state_dict(state)
    assert fewer.state_dict()["distributions"] == state["distributions"] != whole[0].state_dict()["distributions"]


def test_a_wrong_state_changes_nothing():
    method, randomizer = in_loop(worlds=20)
    train(method, randomizer, 2)
    state = method.state_dict()
    for wrong in (
        {},
        in_loop([MASS], worlds=20)[0].state_dict(),
        in_loop([MASS, shift("uniform", "gravity", name="gravity")], worlds=20)[0].state_dict(),
        state | {"round": [[1, 2]]},
        state | {"history": None},
        state | {"distributions": {"mass": [1, -1], "gravity": [1, 1]}},
    ):
        with pytest.raises(ShiftError, match="state"):
            method.load_state_dict(wrong)
        assert method.state_dict() == state


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("task", ["Hopper-v5", "OwnHopper-v0"])
def test_in_a_vector_environment_with_copies(task, mode):
    damping = shift("uniform", "dof_damping", index="leg_joint", operation="set", low=0, high=5, name="damping")
    shifts = [damping, signal("latency", "buffer", high=3, name="lag"), signal("observation", "bias", name="bias")]
    method = DORAEMON(shifts, threshold=3, episodes_per_update=8, max_kl=0.2, seed=0)
    built = make_robust_vec(task, 4, method.shifts, 0, autoreset_mode=mode, max_episode_steps=4)
    envs = method.wrap(built, "length")
    draws = envs.reset()[1]["shifts"]
    assert draws["damping"] == pytest.approx(1, abs=0.5) and not draws["lag"].any()
    assert envs.get_model(2).joint("leg_joint").damping[0] == draws["damping"][2]
    entropy = method.logs()["doraemon/entropy"]
    for actions in actions_for(envs, 22):
        envs.step(actions)
    assert method.logs()["doraemon/entropy"] > entropy + 1
    twins = [envs, copy.deepcopy(envs), pickle.loads(pickle.dumps(envs))]
    for actions in actions_for(envs, 22):
        for twin in twins:
            twin.step(actions)
    assert all(twin.curriculum.state_dict() == method.state_dict() for twin in twins)
    make_robust_vec(task, 1, method.current_shifts()).close()


def test_pinned_episodes_do_not_count_and_broken_ones_fail():
    method, randomizer = in_loop(worlds=4)
    randomizer.resample(pins={"mass": 1.0})
    method.report(None, np.ones(4))
    assert method.history[-1]["episodes"] == 0
    randomizer.resample()
    with pytest.warns(ShiftWarning, match="not finite"):
        method.report(None, [1, np.nan, np.inf, 1])
    assert method.logs()["doraemon/success_rate"] == 0.5


def test_shifts_that_it_cannot_adapt_are_named():
    unbounded = shift("gauss", "body_mass", index="leg", name="leg")
    with pytest.warns(ShiftWarning, match="'leg' as declared, because its range has no ends"):
        DORAEMON([MASS, unbounded], threshold=1)
    assert list(DORAEMON([MASS, GRAVITY, unbounded], threshold=1, labels=["mass"]).ranges) == ["mass"]
    for arguments, message in [
        ({"shifts": [unbounded]}, "needs a shift with a range"),
        ({"shifts": [unbounded], "labels": ["leg"]}, "cannot adapt 'leg'"),
        ({"labels": ["mas"]}, "mass"),
        ({"success_rate": 50}, "success_rate"),
        ({"threshold": np.nan}, "threshold"),
        ({"episodes_per_update": 0}, "episodes_per_update"),
        ({"start": [GRAVITY]}, "none of the labels"),
        ({"start": [shift("set", "body_mass", index="torso", value=1, name="mass")]}, "same parameter and operation"),
        ({"start": [shift("scale", "body_mass", index="torso", factor=3, name="mass")]}, "outside the range"),
    ]:
        with pytest.raises(ShiftError, match=message):
            DORAEMON(**{"shifts": [MASS], "threshold": 1} | arguments)


@pytest.mark.parametrize("kind", [ADR, DORAEMON])
def test_history_plot_and_shift_file(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("simshift.curricula.recorded._MOST_RECORDS", 6)
    ranges = {"params": {"mass": {"init_range": [1, 1], "delta": 0.01}}, "thresholds": (0.3, 0.7), "queue_length": 2}
    settings = ranges if kind is ADR else {"threshold": 1, "episodes_per_update": 40, "labels": ["mass"]}
    method = kind([MASS, GRAVITY], seed=0, **settings)
    method.save_shifts(tmp_path / "first.yaml")
    train(method, method.randomizer(Batch(hopper(), 40)), 9, (0, 9))
    counts = [record["episodes"] for record in method.history]
    assert (counts[0], counts[-1], len(counts)) == (0, 360, 6)
    assert method.history[-1]["ranges"] == {"mass": list(method.ranges["mass"])}
    resumed = kind([MASS, GRAVITY], **settings)
    resumed.load_state_dict(json.loads(json.dumps(method.state_dict())))
    assert resumed.history == method.history

    method.save_shifts(tmp_path / "last.yaml")
    plain = Randomizer(Batch(hopper(), 2000), load_shifts(tmp_path / "last.yaml"), 0)
    plain.resample()
    assert plain.values["mass"].std() == pytest.approx(np.ptp(method.ranges["mass"]) / 12**0.5, rel=0.05)
    assert np.ptp(plain.values["gravity"]) > 0.9
    assert resumed.plot(tmp_path / "history.png").axes[0].get_title() == "mass"
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ShiftError, match="must end in"):
        method.plot(tmp_path / "history.txt")


@pytest.mark.parametrize("shape", [(100, 100), (0.7, 3), (40, 2)])
def test_the_draws_follow_the_distribution(shape):
    start = shift("beta", "body_mass", low=0.5, high=1.5, alpha=shape[0], beta=shape[1], name="mass")
    method, randomizer = in_loop([MASS], 5000, start=[start])
    randomizer.resample()
    assert stats.kstest(randomizer.values["mass"] - 0.5, stats.beta(*method.distributions["mass"]).cdf).pvalue > 0.01


def test_on_a_device():
    mjw = pytest.importorskip("mujoco_warp", reason="needs the extra 'warp'")
    from simshift.adapters.mujoco_warp import MujocoWarpAdapter

    source = hopper()
    model, data = mjw.put_model(source), mjw.make_data(source, nworld=8)
    method = DORAEMON([MASS], threshold=1, episodes_per_update=8, seed=0)
    randomizer = method.randomizer(MujocoWarpAdapter(model, data, mj_model=source))
    train(method, randomizer, 3, (0, 9))
    assert max(method.distributions["mass"]) < 60
    assert model.body_mass.numpy()[:, 1] == pytest.approx(source.body_mass[1] * randomizer.values["mass"], rel=1e-6)


def test_adr_writes_only_the_choices_within_its_range():
    close = shift("choice", "gravity", values=[0.9, 1.00001, 1.00002, 1.00003], name="g")
    adr = ADR([close], {"g": {"init_range": [1.00001, 1.00002], "delta": 0.1}}, thresholds=(0, 1))
    assert adr.current_shifts()[0].params["values"] == [1.00001, 1.00002]


def test_a_start_that_names_no_shift_gets_a_warning():
    DORAEMON([MASS, GRAVITY], start=[MASS, GRAVITY], labels=["mass"], threshold=1)
    with pytest.warns(ShiftWarning, match="no shift has the label 'gravity'"):
        DORAEMON([MASS], start=[MASS, GRAVITY], threshold=1)
