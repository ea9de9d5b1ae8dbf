"""Shifts in MuJoCo Playground's tasks and in Brax's PPO."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from support import shift

from simshift import Randomizer, ShiftError
from simshift.backends.mujoco.versions import Batch

playground = pytest.importorskip("mujoco_playground", reason="needs the extra 'playground'")
import jax  # noqa: E402
from mujoco import mjx  # noqa: E402
from playground_go1 import go1  # noqa: E402

from simshift.integrations.mjx import MjxRandomizer, randomization_fn, wrap_env_fn  # noqa: E402

SHIFTS = [
    shift("uniform", "body_mass_inertia", index=["cart", "pole_1"], per_entity=True, low=0.3, high=3, name="mass"),
    shift("push", body="cart", force=20, direction="random_x", interval=2, duration=1, name="push"),
]
WORLDS, LENGTH = 3, 4


def cartpole(impl="jax"):
    return playground.registry.load("CartpoleBalance", config_overrides={"impl": impl})


@pytest.mark.parametrize(
    ("impl", "full_reset"), [("jax", False), ("jax", True), pytest.param("warp", False, marks=pytest.mark.slow)]
)
def test_every_episode_has_new_draws_and_moves_as_on_mujoco(impl, full_reset):
    if impl == "warp":
        pytest.importorskip("warp", reason="needs the extra 'warp'")
    task = cartpole(impl)
    env = wrap_env_fn(SHIFTS, seed=2, full_reset=full_reset)(task, episode_length=LENGTH)
    theirs = Randomizer(batch := Batch(task.mj_model, WORLDS), SHIFTS, seed=2)
    theirs.resample(seed=10)
    state, step = jax.jit(env.reset)(jax.vmap(jax.random.PRNGKey)(10 + np.arange(WORLDS))), jax.jit(env.step)
    state.info["steps"] = np.float32([0, 1, 2])
    for _ in range(3 * LENGTH):
        np.testing.assert_allclose(state.info["shifts"]["mass"], theirs.values["mass"], rtol=1e-6)
        batch.qpos, batch.qvel, batch.ctrl = state.data.qpos, state.data.qvel, 0.5
        theirs.step()
        batch.step(None, task.n_substeps)
        state = step(state, np.full((WORLDS, 1), 0.5, np.float32))
        goes_on = np.asarray(state.done == 0)
        np.testing.assert_allclose(np.asarray(state.data.qvel)[goes_on], batch.qvel[goes_on], atol=2e-5)
        theirs.resample(~goes_on)
    assert task.mjx_model.body_mass.ndim == 1


@pytest.mark.slow
def test_a_redrawn_go1_steps_like_a_fresh_compile():
    """Playground's one solver iteration would hide a wrong constant, so this model has fifty."""
    original = (task := go1()).mj_model
    original.opt.iterations = original.opt.ls_iterations = 50
    shifts = [
        shift("uniform", "body_mass_inertia", index="all", per_entity=True, low=0.6, high=1.6, name="mass"),
        shift("uniform", "dof_armature", index="*_joint", low=2, high=3, name="armature"),
        shift("uniform", "geom_friction", index="floor", low=0.5, high=0.9, name="friction"),
    ]
    model, data = mjx.put_model(original, impl="jax"), mujoco.MjData(original)
    mujoco.mj_resetDataKeyframe(original, data, 0)
    ours, start = (
        MjxRandomizer(original, model, shifts),
        mjx.make_data(model).replace(qpos=np.float32(data.qpos), ctrl=np.float32(data.ctrl)),
    )
    state = jax.jit(lambda: ours.resample(ours.init(2)))()
    assert not ours.needs_host

    def rollout(model):
        return jax.lax.fori_loop(0, 100, lambda _, own: mjx.step(model, own), start).qpos

    with jax.default_matmul_precision("highest"):
        found = jax.jit(jax.vmap(rollout, [ours.in_axes]))(ours.model(state))
    draws = jax.tree.map(lambda values: np.float64(values[1]), ours.values(state))
    spec = mujoco.MjSpec.from_string(Path(task.xml_path).read_text(), task._model_assets)
    scale(spec, draws)
    fresh = spec.compile()
    # The task sets these after it has compiled its model.
    for field in ("dof_damping", "actuator_gainprm", "actuator_biasprm"):
        getattr(fresh, field)[:] = getattr(original, field)
    fresh.opt.timestep, fresh.opt.iterations, fresh.opt.ls_iterations = original.opt.timestep, 50, 50
    mujoco.mj_step(fresh, data, 100)
    np.testing.assert_allclose(found[1], data.qpos, atol=2e-5)
    assert np.abs(found[0] - data.qpos).max() > 1e-3


def scale(spec, draws):
    for body, factor in zip(spec.bodies[1:], draws["mass"], strict=True):
        body.mass, body.inertia = body.mass * factor, body.inertia * factor
    for joint in spec.joints:
        joint.armature *= draws["armature"]
    spec.geom("floor").friction[0] *= draws["friction"]


@pytest.mark.slow
def test_a_task_that_would_erase_a_push_is_refused():
    with pytest.raises(ShiftError, match="overwrites xfrc_applied"):
        wrap_env_fn([shift("push", body="trunk", force=20)])(go1(**{"pert_config.enable": True}))


def test_two_sources_of_draws_are_refused():
    with pytest.raises(ShiftError, match="Leave randomization_fn out"):
        wrap_env_fn(SHIFTS)(cartpole(), randomization_fn=print)


@pytest.mark.slow
@pytest.mark.parametrize("redraws", [False, True])
@pytest.mark.exhaustive
def test_braxs_ppo_trains(redraws, monkeypatch):
    from brax.training.agents.ppo import train

    # Brax 0.14.2 calls this function, which JAX has removed.
    monkeypatch.setitem(
        vars(jax), "device_put_replicated", lambda tree, _: jax.tree.map(lambda x: jax.numpy.array(x)[None], tree)
    )
    task = cartpole()
    once = {
        "wrap_env_fn": playground.wrapper.wrap_for_brax_training,
        "randomization_fn": randomization_fn(task.mj_model, SHIFTS[:1]),
    }
    sizes = {"num_envs": 4, "num_eval_envs": 2, "batch_size": 4, "num_minibatches": 1, "unroll_length": 4}
    wrapping = {"wrap_env_fn": wrap_env_fn(SHIFTS)} if redraws else once
    metrics = train.train(task, num_timesteps=64, episode_length=6, num_resets_per_eval=2, **sizes, **wrapping)[2]
    assert metrics["eval/avg_episode_length"] == 6 and np.isfinite(metrics["training/total_loss"])
