"""`simshift.evaluate`: its numbers, the policies that it takes, and its files."""

import csv
import json
import os

import gymnasium
import matplotlib.image
import numpy as np
import pytest
from support import shift

import simshift
from simshift import NoEffectWarning, ShiftError, evaluate, make_robust
from simshift.analysis import drawing, metrics
from simshift.analysis.study import condition_runner
from simshift.policies import MlpPolicy, load_policy

RANDOM = [
    shift("uniform", "body_mass", index="t*", per_entity=True, name="masses"),
    shift("uniform", "gravity"),
]
GRID = [
    {"name": "nominal"},
    {
        "name": "heavy",
        "axis": "gravity",
        "quartile": 4,
        "severity": 1.4,
        "shifts": [shift("scale", "gravity", factor=1.4)],
    },
    {"name": "light", "axis": "gravity", "severity": 0.6, "shifts": [shift("scale", "gravity", factor=0.6)]},
    {"name": "random", "channel": "theta_p", "shifts": RANDOM, "env_kwargs": {"max_episode_steps": 60}},
]


def lean(observation):
    return np.full(3, observation[1])


def returns(policy, task="Hopper-v5", grid=GRID[3:], episodes=3):
    conditions = evaluate(task, {"p": policy}, grid, episodes)["policies"]["p"]["conditions"]
    return conditions[grid[0]["name"]]["returns"]


def plain_loop(task, policy, shifts, episodes, **arguments):
    env, totals = make_robust(task, shifts, 10000, **arguments), []
    for episode in range(episodes):
        observation, total, done = env.reset(seed=10000 + episode)[0], 0.0, False
        getattr(policy, "reset", lambda: None)()
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, done = total + reward, terminated or truncated
        totals.append(total)
    return totals


@pytest.mark.parametrize("task", ["Hopper-v5", "OwnHopper-v0"])
def test_returns_equal_a_plain_loops(task, monkeypatch):
    monkeypatch.setattr(condition_runner, "_MOST_WORLDS", 3)
    policy = load_policy("hopper-nominal")
    results = evaluate(task, policy, GRID[3:], episodes=5)
    assert results["fast_path"] == (task == "Hopper-v5")
    expected = plain_loop(task, policy, RANDOM, 5, max_episode_steps=60)
    np.testing.assert_allclose(results["policies"]["MlpPolicy"]["conditions"]["random"]["returns"], expected, atol=1e-9)


class Predicts:
    def predict(self, observation, deterministic):
        assert deterministic
        return lean(observation), None


class Batched:
    batched = True

    def __call__(self, observations):
        self.widest = max(getattr(self, "widest", 0), len(observations))
        return np.repeat(observations[:, 1:2], 3, axis=1)


def test_any_kind_of_callable():
    batched, expected = Batched(), plain_loop("Hopper-v5", lean, RANDOM, 3, max_episode_steps=60)
    for policy in (lean, lambda x: lean(x).tolist(), Predicts(), batched, lambda x: x[:, [1, 1, 1]]):
        np.testing.assert_allclose(returns(policy), expected, atol=1e-9)
    assert batched.widest == 3


def test_a_policy_with_memory_plays_one_episode_at_a_time():
    class Counts:
        def reset(self):
            self.steps = 0

        def __call__(self, observation):
            self.steps += 1
            return np.full(3, self.steps / 100)

    np.testing.assert_allclose(returns(Counts()), plain_loop("Hopper-v5", Counts(), RANDOM, 3, max_episode_steps=60))


class Goal(gymnasium.Env):
    """Succeeds, for one step only, in episodes with an even seed."""

    observation_space = gymnasium.spaces.Dict({"x": gymnasium.spaces.Discrete(2)})
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.flags = [False, seed % 2 == 0, False]
        return {"x": 1}, {}

    def step(self, action):
        return {"x": 1}, float(action), len(self.flags) == 1, False, {"is_success": self.flags.pop()}


def test_success_rate_on_a_task_of_another_kind(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Goal-v0", gymnasium.envs.registration.EnvSpec("Goal-v0", Goal))
    result = evaluate("Goal-v0", {"p": lambda o: o["x"]}, GRID[:1], 4)["policies"]["p"]["conditions"]["nominal"]
    assert (result["success_rate"], result["returns"], "score" in result) == (0.5, [3.0] * 4, False)


@pytest.mark.parametrize("name", ["hopper-nominal", "hopper-randomized"])
def test_the_bundled_policies_hop(name):
    assert np.mean(returns(name, grid=GRID[:1], episodes=20)) >= 2500


def test_metrics():
    values = metrics.condition_metrics(
        range(1, 21), costs=[0, 3], successes=[True, False, False, True], norm={"random": 0.5, "expert": 20.5}
    )
    assert values == pytest.approx(
        {"return_mean": 10.5, "return_std": (399 / 12) ** 0.5, "return_min": 1, "cvar": 1.5, "n_episodes": 20}
        | {"normalized_return": 0.5, "cost_mean": 1.5, "constraint_violation": 0.5, "success_rate": 0.5}
    )
    assert (metrics.cvar([5, 3, 4]), metrics.cvar(range(100), 0.07)) == (3, 3)
    assert np.isnan(metrics.normalize(1, 2, 2))
    conditions = {name: {"return_mean": mean} for name, mean in (("a", 0), ("b", 6), ("c", 3))}
    assert metrics.summary_metrics(conditions, {"a": 3, "b": 0, "c": 1}) == pytest.approx(
        {"return_mean_avg": 3, "worst_case_return": 0, "auc": 2.5}
    )


def test_the_files(tmp_path):
    results = evaluate("Hopper-v5", [lean, "hopper-nominal"], GRID, 2, tmp_path / "new" / "run")
    folder = tmp_path / "new" / "run"
    assert sorted(path.name for path in folder.iterdir()) == [
        "episodes.csv",
        "report.html",
        "results.json",
        "returns.png",
        "study.db",
    ]
    assert json.loads((folder / "results.json").read_text()) == results
    assert (results["format"], results["task"], list(results["policies"])) == (
        1,
        "Hopper-v5",
        ["lean", "hopper-nominal"],
    )
    own = results["policies"]["lean"]
    heavy, light = own["conditions"]["heavy"], own["conditions"]["light"]
    assert (heavy["axis"], heavy["quartile"], heavy["severity"]) == ("gravity", 4, 1.4)
    assert heavy["score"] == pytest.approx(100 * (np.mean(heavy["returns"]) + 20.27) / (3234.3 + 20.27))
    assert own["axes"]["gravity"]["score"] == pytest.approx((heavy["score"] + light["score"]) / 2)
    assert matplotlib.image.imread(folder / "returns.png").std() > 0.05

    rows = list(csv.DictReader((folder / "episodes.csv").read_text().splitlines()))
    assert len(rows) == 16
    row = rows[7]
    draws = make_robust("Hopper-v5", RANDOM, 10000).reset(seed=10001)[1]["shifts"]
    assert (row["policy"], row["condition"], row["episode"], row["seed"]) == ("lean", "random", "1", "10001")
    assert float(row["return"]) == own["conditions"]["random"]["returns"][1]
    assert (float(row["draw:gravity"]), json.loads(row["draw:masses"])) == (
        draws["gravity"],
        draws["masses"].tolist(),
    )
    assert evaluate("Hopper-v5", lean, results["grid"], 2)["policies"]["lean"] == own, "the stored grid runs again"


def test_names_stay_text(tmp_path):
    grid = [{"name": "=1+1", "axis": r"$\nonsense{$", "severity": -1}, {"name": '@a,"b"\n$\\x$'}]
    evaluate("Hopper-v5", {"_+cmd": lean, "-x": lean}, grid, 1, tmp_path)
    with (tmp_path / "episodes.csv").open(newline="") as file:
        rows = [(row["policy"], row["condition"], row["severity"]) for row in csv.DictReader(file)]
    assert rows[2:] == [("'-x", "'=1+1", "-1.0"), ("'-x", "'" + grid[1]["name"], "")]


def test_the_legend_names_every_policy():
    figure, _ = drawing.panels(1)
    drawing.legend(figure, ["_first", "second"])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_first", "second"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "change",
    [{"episodes": 2}, {"seed": 1}, {"grid": GRID[1:2]}, {"policy": {"p": lambda observation: np.ones(3)}}],
)
def test_only_the_same_run_replaces_results_unasked(tmp_path, change):
    run = {"task": "Hopper-v5", "policy": {"p": lean}, "grid": GRID[:1], "episodes": 1, "out": tmp_path}
    assert evaluate(**run) == evaluate(**run)
    before = contents(tmp_path)
    with pytest.raises(ShiftError, match="different run.*--overwrite"):
        evaluate(**run | change)
    assert contents(tmp_path) == before
    evaluate(**run | change, overwrite=True)
    assert contents(tmp_path)["results.json"] != before["results.json"]


@pytest.mark.parametrize("name", ["results.json", "episodes.csv"])
def test_somebody_elses_file_is_left_alone_before_any_episode(tmp_path, name):
    (tmp_path / name).write_text("[1]")
    policy = Batched()
    with pytest.raises(ShiftError, match="different run"):
        evaluate("Hopper-v5", policy, GRID[:1], 3, tmp_path)
    assert (contents(tmp_path), policy.widest) == ({name: b"[1]"}, 2)


def test_a_failed_write_leaves_the_old_results_whole(tmp_path, monkeypatch):
    evaluate("Hopper-v5", lean, GRID[:1], 1, tmp_path)
    before, room = contents(tmp_path), [None, None]

    def fill_the_disk(descriptor):
        if not room:
            raise OSError(28, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(ShiftError, match="No space left"):
        evaluate("Hopper-v5", lean, GRID[:1], 2, tmp_path, overwrite=True)
    assert contents(tmp_path) | {"study.db": None} == before | {"study.db": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": lambda observation: np.zeros(4)}, r"shape \(4,\), but the task's has \(3,\)"),
        ({"policy": lambda observation: np.full(3, np.nan)}, "not finite"),
        ({"policy": lambda: 0}, "TypeError"),
        ({"policy": 3}, "expected a callable"),
        ({"policy": []}, "no policy"),
        ({"policy": "hopper-nominl"}, "Did you mean 'hopper-nominal'"),
        ({"policy": ["hopper-nominal"] * 2}, "given twice"),
        ({"policy": "hopper-nominal", "task": "Ant-v5"}, "takes 11 numbers"),
        ({"policy": None, "task": "Ant-v5"}, "bundled policies are for Hopper-v5"),
        ({"episodes": 0}, "episodes must be"),
        (
            {"grid": [{"name": "x", "shifts": [shift("scale", "body_mass", index="y")]}]},
            "condition 'x'.*unknown body",
        ),
        ({"grid": [{"name": "x", "env_kwargs": {"seed": 1}}]}, "not arguments of the task"),
        ({"out": __file__}, "cannot write"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(ShiftError, match=message):
        evaluate(**{"task": "Hopper-v5", "policy": lean, "grid": GRID[:1], "out": tmp_path / "out"} | arguments)
    assert not (tmp_path / "out").exists()


def test_an_inert_condition_is_reported_once_and_recorded():
    with pytest.warns(NoEffectWarning, match="condition 'windy'") as caught:
        results = simshift.evaluate(
            "Hopper-v5", lean, [{"name": "windy", "shifts": [shift("set", "wind", value=9)]}], 1
        )
    assert [str(warning.message) for warning in caught] == results["warnings"]


def test_a_policy_file_round_trips_and_a_bad_one_is_named(tmp_path):
    policy, path = load_policy("hopper-nominal"), tmp_path / "policy.npz"
    policy.save(path)
    assert MlpPolicy.load(path).digest == policy.digest != load_policy("hopper-randomized").digest
    good = dict(np.load(path))
    for change, message in [
        ({"format": 2}, "upgrade"),
        ({"bias_0": np.zeros(3)}, "has shape"),
        ({"weight_1": good["weight_1"] * np.nan}, "finite"),
        ({"weight_7": 1}, "is missing"),
        ({"bias_0": np.array([lean], dtype=object)}, "plain numbers"),
    ]:
        np.savez(path, **good | change)
        with pytest.raises(ShiftError, match=f"policy.npz: .*{message}"):
            load_policy(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ShiftError, match="not an .npz archive"):
        load_policy(path)


def test_a_policy_may_reuse_its_output_array():
    buffer = np.zeros(3)

    def reusing(observation):
        buffer[:] = lean(observation)
        return buffer

    assert returns(reusing) == returns(lean)


@pytest.mark.parametrize(
    ("task", "policy", "arguments", "message"),
    [
        ("CartPole-v1", lambda observation: 5, {}, "not in Discrete"),
        ("CartPole-v1", lambda observation: 0.5, {}, "not in Discrete"),
        (
            "Hopper-v5",
            lambda observation: observation.reshape(1, -1) @ np.ones((11, 3)),
            {},
            r"shape \(1, 3\)",
        ),
        ("Hopper-v5", lean, {"frame_skip": 0}, "cannot make"),
        ("Hopper-v5", lean, {"healthy_z_range": 3}, "healthy_z_range"),
        ("Hopper-v5", lean, {"reset_noise_scale": "abc"}, "reset_noise_scale"),
    ],
)
def test_a_misfit_shows_before_the_first_episode(task, policy, arguments, message):
    with pytest.raises(ShiftError, match=message):
        evaluate(task, policy, [{"name": "n", "env_kwargs": arguments}])
