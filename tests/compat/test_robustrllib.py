"""A RobustRLlib program runs after renaming its imports, and its files run unchanged."""

import json

import gymnasium
import numpy as np
import pytest
from support import Echo, shared_file, shift, signal, trajectory

import simshift
from simshift import RobustConfig, ShiftError, build_pipeline, evaluate, load_config, make_env, make_robust
from simshift.cli import main
from simshift.compat import as_gymnasium
from simshift.schedule import make_schedule
from simshift.shifts import SHIFT_REGISTRY, ActionShift, ObservationShift, PushShift, ShiftWrapper

HEAVY = {"target": "dynamics", "mode": "scale", "params": {"param": "gravity", "factor": 1.2}}


def test_the_public_names():
    assert len(simshift.spec.TARGETS) == len(SHIFT_REGISTRY) == 8
    assert len(set(simshift.spec.MODES) - {"choice", "kick", "beta", "pick", "dropout", "quantize"}) == 22
    assert simshift.metrics.cvar([1, 2, 3]) == 1
    assert simshift.adapters.template.TemplateDynamicsAdapter
    from simshift.adapters.mujoco import MujocoDynamicsAdapter

    assert MujocoDynamicsAdapter is simshift.adapters.MujocoDynamicsAdapter
    for name in simshift.__all__:
        assert getattr(simshift, name).__name__ == name


def test_the_exceptions_that_such_programs_catch():
    with pytest.raises(ValueError, match="unknown target"):
        simshift.ShiftSpec("physics", "scale")
    with pytest.raises(NotImplementedError):
        simshift.adapters.get_adapter(Echo())
    with pytest.raises(NotImplementedError):
        make_robust("CartPole-v1", [shift("push")])


def test_make_schedule():
    assert (make_schedule(None)(5), make_schedule({})(5)) == (1, 0)
    ramp = make_schedule({"type": "linear", "start": 1, "end": 0.8, "t0": 2, "t1": 6})
    assert [ramp(step) for step in range(9)] == pytest.approx([1, 1, 1, 0.95, 0.9, 0.85, 0.8, 0.8, 0.8])
    with pytest.raises(ValueError, match="Did you mean 'sine'"):
        make_schedule({"type": "sin"})


def test_a_configuration(tmp_path):
    mapping = {"env_id": "Hopper-v5", "shifts": [HEAVY], "seed": 3, "make_kwargs": {"frame_skip": 2}}
    (tmp_path / "c.yaml").write_text(str(mapping))
    config = load_config(tmp_path / "c.yaml")
    assert (
        config
        == RobustConfig.from_dict(mapping)
        == RobustConfig("Hopper-v5", [simshift.ShiftSpec(**HEAVY)], 3, {"frame_skip": 2})
    )
    np.testing.assert_array_equal(
        trajectory(config.make(), 9, None), trajectory(make_robust("Hopper-v5", [HEAVY], frame_skip=2), 9, 3)
    )
    (tmp_path / "c.yaml").write_text("env: Hopper-v5")
    with pytest.raises(ShiftError, match="c.yaml: .*Did you mean 'env_id'"):
        load_config(tmp_path / "c.yaml")


def test_make_env_with_a_card(tmp_path):
    (tmp_path / "card.yaml").write_text(
        "{name: p, env_id: Pendulum-v1, env_kwargs: {g: 5}, max_episode_steps: 7, dataset: x}"
    )
    env = make_env(tmp_path / "card.yaml", [HEAVY], seed=1, resample={"m": (2, 3)})
    masses = [(env.reset(seed=0), env.unwrapped.m)[1] for _ in range(3)]
    assert masses == list(np.random.default_rng(1).uniform(2, 3, 3))
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (6, 7)
    assert make_env(str(tmp_path / "card.yaml"), env_kwargs={"g": 1}).unwrapped.g == 1


@pytest.mark.parametrize(
    ("card", "resample", "message"),
    [
        ({"name": "x"}, None, "'env_id' is required"),
        ({"env_id": "Pendulum-v1", "score": {"min": 1}}, None, "'max' is required"),
        ({"env_id": "Pendulum-v1", "observation": {"frame": 2}}, None, "Did you mean 'frames'"),
        ({"env_id": "Pendulum-v1", "observation": {"frames": 2, "gray": True}}, None, "needs RGB images"),
        ({"env_id": "Pendulum-v1", "observation": {"keys": ["a"]}}, None, "need a dict"),
        ("Pendulum-v1", {"max_torq": (1, 2)}, "Did you mean 'max_torque'"),
        ("Pendulum-v1", {"m": (2, 1)}, "range is empty"),
    ],
)
def test_a_bad_card(card, resample, message):
    with pytest.raises(ShiftError, match=message):
        make_env(card, resample=resample)


def test_the_wrapper_classes_stack_like_a_pipeline():
    specs = [
        shift("uniform", "gravity"),
        signal("observation", "gauss"),
        signal("latency", "fixed", steps=1),
        signal("action", "uniform"),
        shift("push", interval=4, duration=1),
        signal("reward", "gauss"),
        signal("cost", "gauss"),
        signal("transition", "gauss", sigma=1e-3),
        signal("latency", "substep"),
        signal("appearance", "hue", geom="leg_geom", degrees=90),
    ]
    env = gymnasium.make("Hopper-v5")
    for spec in specs:
        env = SHIFT_REGISTRY[spec.target](env, spec, seed=2)
        assert isinstance(env, ShiftWrapper)
        assert env._spec is spec
    np.testing.assert_array_equal(trajectory(env, 60), trajectory(make_robust("Hopper-v5", specs, 2), 60))
    with pytest.raises(ShiftError, match="ActionShift is for action, not 'observation'"):
        ActionShift(Echo(), specs[1])
    assert ObservationShift(Echo(), specs[1]).reset(seed=0)[0].all()


def test_the_push_log_is_what_was_applied():
    env = PushShift(gymnasium.make("HalfCheetah-v5"), shift("push", interval=4, duration=1, force=2), seed=0)
    for _ in range(2):
        env.reset()
        assert env.push_log == []
        applied = [(env.step(np.zeros(6)), env.unwrapped.data.xfrc_applied[1, :3].tolist())[1] for _ in range(12)]
        assert [(step, list(2 * direction)) for step, direction in env.push_log] == [
            (s, f) for s, f in enumerate(applied) if any(f)
        ]
        assert len(env.push_log) == 3


class TakesRobustInput(Echo):
    def step(self, robust_input):
        assert (robust_input["robust_config"].noise_factor, robust_input["robust_config"].noise_sigma) == (
            "none",
            0,
        )
        return super().step(robust_input["action"])


def test_a_task_that_takes_robust_input_gets_it_once():
    offset = [signal("action", "shift", shift=0.25)]
    env = as_gymnasium(build_pipeline(build_pipeline(TakesRobustInput(), offset), offset))
    env.reset()
    assert len(env.step(np.zeros(2))) == 5
    assert env.unwrapped.received[0].tolist() == [0.5, 0.5]
    plain = Echo()
    assert as_gymnasium(plain) is plain


@pytest.mark.parametrize(
    ("card", "grid", "conditions"),
    [
        ("hopper", "nominal", 1),
        ("hopper", "part2_hopper", 21),
        ("walker2d", "part1_mujoco", 25),
        ("halfcheetah", "nominal", 1),
        ("lunarlander_medium", "part1_lunarlander", 19),
    ],
)
def test_its_grids_and_cards_run(card, grid, conditions, tmp_path, capsys):
    if "lunar" in card:
        pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    files = [str(shared_file(f"robustrllib/{name}.yaml")) for name in (f"task/{card}", grid)]
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "evaluate",
                files[0],
                "--grid",
                files[1],
                "--policy",
                "random",
                "--episodes",
                "2",
                "--out",
                str(tmp_path),
            ]
        )
    results = json.loads((tmp_path / "results.json").read_text())
    played = results["policies"]["random"]["conditions"]
    assert (len(played), results["warnings"]) == (conditions, [])
    skipped = [name for name, result in played.items() if "skipped" in result]
    assert skipped == (["mad_0.02", "mad_0.05"] if grid == "part2_hopper" else [])
    assert ("Skipped" in capsys.readouterr().out) == bool(skipped)
    low, high = results["card"]["score"].values()
    assert played["nominal"]["score"] == pytest.approx(100 * (played["nominal"]["return_mean"] - low) / (high - low))
    # A random policy does not look, so only shifts of the observation leave its returns as they are.
    same = [name for name, result in played.items() if result.get("returns") == played["nominal"]["returns"]]
    assert same == [name for name in played if name == "nominal" or name.startswith("obs_")]


def test_the_random_policy_depends_on_the_episodes_seed_alone():
    def returns(**arguments):
        return evaluate("Hopper-v5", "random", [{"name": "n"}], **arguments)["policies"]["random"]["conditions"]["n"][
            "returns"
        ]

    assert returns(episodes=4, seed=0)[2:] == returns(episodes=2, seed=2)
    assert len(set(returns(episodes=4))) == 4


def test_an_attack_uses_the_policys_own_actor():
    pytest.importorskip("torch", reason="needs the extra 'torch'")
    grid = [
        {"name": "clean"},
        {"name": "attacked", "shifts": [signal("observation", "adversarial", eps=0.1, steps=3)]},
    ]
    conditions = evaluate("Hopper-v5", "hopper-nominal", grid, 2)["policies"]["hopper-nominal"]["conditions"]
    assert conditions["attacked"]["return_mean"] < conditions["clean"]["return_mean"] / 2
