"""Shifts in mjlab's Go1 task, and the audit of a policy that mjlab has exported."""

import dataclasses

import mujoco
import numpy as np
import pytest
from support import needs_stack, shift, signal

import simshift
from simshift import ADR, DORAEMON, Randomizer, ShiftError, ShiftWarning, make_robust
from simshift.backends.mujoco.versions import Batch

needs_stack("mjlab")
import torch  # noqa: E402
from mjlab.envs import ManagerBasedRlEnv  # noqa: E402
from mjlab.envs.mdp import dr  # noqa: E402
from mjlab.managers.event_manager import EventTermCfg  # noqa: E402
from mjlab.managers.scene_entity_config import SceneEntityCfg  # noqa: E402
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg, load_runner_cls  # noqa: E402

from simshift.integrations.mjlab import add_shifts, randomizer_of, write_card  # noqa: E402

TASK, WORLDS = "Mjlab-Velocity-Flat-Unitree-Go1", 3
FIELDS = ("body_mass", "body_inertia", "body_ipos", "geom_friction", "actuator_gainprm", "geom_size", "geom_rbound")
FIELDS += ("geom_aabb", "body_invweight0", "dof_invweight0", "body_subtreemass")


def go1(*, own_draws=False):
    cfg = load_env_cfg(TASK)
    cfg.scene.num_envs, cfg.episode_length_s = WORLDS, 0.1
    cfg.events = {name: term for name, term in cfg.events.items() if own_draws or term.mode == "reset"}
    return cfg


def shifts_for(prefix):
    return [
        shift("uniform", "body_mass_inertia", index="all", per_entity=True, name="mass"),
        shift("uniform", "body_com", index=f"{prefix}trunk", operation="add", low=-0.02, high=0.02, name="centre"),
        shift("uniform", "geom_friction", index="*_foot_collision", low=0.5, high=1.0, name="friction"),
        shift("uniform", "geom_size", index="*_foot_collision", low=0.7, high=1.0, name="feet"),
        shift("uniform", "actuator_kp", index="all", per_entity=True, name="gains"),
        shift("uniform", "gravity", name="gravity"),
        shift("push", body=f"{prefix}trunk", force=[5, 20], interval=3, duration=2, name="push"),
    ]


def step(env):
    return env.step(torch.zeros(WORLDS, 12))


def test_the_model_and_the_pushes_equal_those_of_mujoco_in_every_step():
    cfg = go1()
    env = ManagerBasedRlEnv(add_shifts(cfg, shifts_for("robot/"), seed=5), device="cpu")
    assert "simshift" not in cfg.events
    theirs = Randomizer(batch := Batch(env.sim.mj_model, WORLDS), shifts_for("robot/"), seed=5)
    env.reset()
    env.episode_length_buf[1] = 2
    theirs.resample()
    ends = 0
    for _ in range(8):
        theirs.step()
        np.testing.assert_allclose(env.sim.data.xfrc_applied[:], batch.bind("xfrc_applied"), atol=1e-5)
        for world in range(WORLDS):
            expected = batch.get_model(world)
            np.testing.assert_allclose(env.sim.model.opt.gravity[world], expected.opt.gravity, rtol=1e-6)
            for field in FIELDS:
                # These are mjlab's own Torch views, which its tasks and viewers read.
                found = np.ravel(getattr(env.sim.model, field)[world])
                np.testing.assert_allclose(found, getattr(expected, field).ravel(), 2e-4, 1e-6, err_msg=field)
        _, _, terminated, truncated, _ = step(env)
        theirs.resample((terminated | truncated).numpy())
        ends += int(truncated.sum())
    assert ends > WORLDS
    np.testing.assert_allclose(randomizer_of(env).values["mass"], theirs.values["mass"])


def test_a_file_for_the_robots_own_model_draws_the_same_and_a_start_state_adds_to_the_tasks():
    from mjlab.asset_zoo.robots import get_go1_robot_cfg

    lifted = shift("translate", "freejoint_pos", index="trunk", component="z", offset=0.5)
    shifts = [*shifts_for("")[:2], lifted]
    env = ManagerBasedRlEnv(add_shifts(go1(), shifts, entity="robot"), device="cpu")
    env.reset()
    theirs = Randomizer(batch := Batch(get_go1_robot_cfg().spec_fn().compile(), WORLDS), shifts[:2], seed=0)
    theirs.resample()
    np.testing.assert_allclose(env.sim.model.body_mass[:, -13:], batch.expand("body_mass")[:, 1:], rtol=1e-6)
    heights, places = env.sim.data.qpos[:, 2].numpy(), env.sim.data.qpos[:, :2].numpy()
    assert ((heights > 0.78) & (heights < 0.84)).all() and len(np.unique(heights)) == WORLDS and places.all()


def test_an_event_that_writes_the_same_value_is_named():
    thigh = {"asset_cfg": SceneEntityCfg("robot", body_names=("FR_thigh",)), "ranges": (2, 2), "operation": "abs"}
    cfg = add_shifts(go1(own_draws=True), [*shifts_for("robot/")[:3], shift("uniform", "dof_armature", index="all")])
    cfg.events["heavy"] = EventTermCfg(func=dr.body_mass, mode="reset", params=thigh)
    with pytest.warns(Warning) as caught:
        env = ManagerBasedRlEnv(cfg, device="cpu")
        env.reset()
        env.reset()
    centre, friction, mass = (str(own.message) for own in caught if own.category is ShiftWarning)
    assert "'base_com'" in centre and "body_com of 'robot/trunk'. The shift replaces" in centre
    assert "'foot_friction_slide'" in friction
    assert "(see 'heavy') also writes the body_mass_inertia of 'robot/FR_thigh'. It runs later" in mass


def test_adr_widens_its_range_and_logs_it():
    mass = shift("uniform", "body_mass", index="robot/trunk", low=0.5, high=2, name="mass")
    limits = {"mass": {"init_range": [1, 1], "delta": 0.1}}
    adr = ADR([mass], limits, thresholds=(1, 4), queue_length=1, boundary_fraction=1.0, seed=0)
    env = ManagerBasedRlEnv(add_shifts(go1(), adr, objective="length"), device="cpu")
    env.reset()
    nominal, logs = env.sim.mj_model.body("robot/trunk"), {}
    for _ in range(15):
        logs |= step(env)[-1]["log"]
        draws = randomizer_of(env).values["mass"]
        np.testing.assert_allclose(env.sim.model.body_mass[:, nominal.id], nominal.mass * draws, rtol=1e-6)
    low, high = adr.ranges["mass"]
    assert low < 1 < high == logs["adr/params/mass/upper"] and (draws != 1).any()


def test_doraemon_widens_its_distribution_and_logs_it():
    mass = shift("uniform", "body_mass", index="robot/trunk", low=0.5, high=2, name="mass")
    doraemon = DORAEMON([mass], threshold=1, episodes_per_update=2, seed=0)
    env = ManagerBasedRlEnv(add_shifts(go1(), doraemon, objective="length"), device="cpu")
    env.reset()
    nominal, logs, first = env.sim.mj_model.body("robot/trunk"), {}, doraemon.logs()["doraemon/entropy"]
    for _ in range(15):
        logs |= step(env)[-1]["log"]
        draws = randomizer_of(env).values["mass"]
        np.testing.assert_allclose(env.sim.model.body_mass[:, nominal.id], nominal.mass * draws, rtol=1e-6)
    assert logs["doraemon/entropy"] > first + 0.1


def test_bad_input_is_refused():
    for arguments, options, message in [
        ((go1(), [signal("observation", "gauss", sigma=0.1)]), {}, "mjlab's observation terms"),
        ((go1(), []), {"entity": "robt"}, "Did you mean 'robot'"),
        ((add_shifts(go1(), []), []), {}, "has shifts already"),
        ((TASK, []), {}, "expected a ManagerBasedRlEnvCfg"),
    ]:
        with pytest.raises(ShiftError, match=message):
            add_shifts(*arguments, **options)
    with pytest.raises(ShiftError, match="Did you mean.*'robot/trunk'"):
        ManagerBasedRlEnv(add_shifts(go1(), shifts_for("")), device="cpu")


def test_a_policy_trains_with_shifts_and_its_card_observes_and_acts_as_mjlab_does(tmp_path, run):
    from mjlab.rl import RslRlVecEnvWrapper
    from mjlab.utils.os import dump_yaml

    cfg, agent = add_shifts(go1(), shifts_for("robot/")[-2:]), load_rl_cfg(TASK)
    dump_yaml(tmp_path / "env.yaml", dataclasses.asdict(cfg))
    cfg.observations["actor"].enable_corruption, cfg.episode_length_s = False, 20
    agent.logger, agent.num_steps_per_env = "tensorboard", 4
    env = ManagerBasedRlEnv(cfg, device="cpu")
    runner = load_runner_cls(TASK)(RslRlVecEnvWrapper(env), dataclasses.asdict(agent), str(tmp_path / "run"), "cpu")
    runner.learn(1)
    (policy,) = (tmp_path / "run").glob("*.onnx")
    card = write_card(cfg, policy, tmp_path / "card")

    ours = make_robust(card)
    ours.reset()
    with torch.inference_mode():
        action = torch.linspace(-1, 1, 12).repeat(WORLDS, 1)
        expected = env.step(action)[0]["actor"][0].numpy()
    ours.step(action[0].numpy())
    envs = ours.unwrapped.env.unwrapped
    np.testing.assert_allclose(envs.batch.ctrl[0], env.sim.data.ctrl[0], atol=1e-3)
    envs.batch.qpos[0], envs.batch.qvel[0] = env.sim.data.qpos[0].numpy(), env.sim.data.qvel[0].numpy()
    envs.batch.forward()
    np.testing.assert_allclose(envs.task.observe(envs._sim)[0, :-3], expected[:-3], atol=1e-3)
    for option in ("timestep", "integrator", "iterations", "cone", "impratio"):
        assert getattr(envs.task.model.opt, option) == getattr(env.sim.mj_model.opt, option)
    assert envs.dt[0] == pytest.approx(env.step_dt) and isinstance(envs.task.model, mujoco.MjModel)

    assert run("init", card.with_name("scene.xml"), "--policy", policy, "--out", card.with_name("second.yaml"))[0] == 0
    assert card.with_name("second.yaml").read_text().splitlines()[4:] == card.read_text().splitlines()[4:]
    card.write_text(card.read_text().replace("duration: 10", "duration: 0.2"))
    results = simshift.audit(card, policy, episodes=6, out=tmp_path / "audit")
    assert results and (tmp_path / "audit" / "report.html").exists()
    with pytest.raises(ShiftError, match="not an empty folder"):
        write_card(cfg, policy, card.parent)


def test_what_mjlab_lacks_of_an_audits_file_is_skipped_on_request():
    lacking = [
        shift("uniform", "actuator_delay", index="all", operation="add", low=0, high=0.02, optional=True),
        shift("uniform", "ground_roughness", operation="set", low=0, high=0.02, optional=True),
        signal("observation", "gauss", sigma=0.1, optional=True),
    ]
    with pytest.warns(ShiftWarning, match="left out") as caught:
        env = ManagerBasedRlEnv(add_shifts(go1(), [*lacking, shift("uniform", "gravity")]), device="cpu")
    env.reset()
    assert sum("left out" in str(own.message) for own in caught) == 3
    assert list(randomizer_of(env).values) == ["gravity"]
