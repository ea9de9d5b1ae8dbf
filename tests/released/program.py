"""A user's program over the public surface. Every later release must run it as it stands."""

import json
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

import simshift
from simshift import ShiftSpec
from simshift.adapters import get_adapter
from simshift.backends.mujoco.versions import Batch
from simshift.metrics import condition_metrics, confidence_interval, cvar, iqm, paired_difference
from simshift.policies import load_policy
from simshift.testing import check_adapter

HERE = Path(__file__).parent
shifts = simshift.load_shifts(HERE / "shifts.yaml")
gravity = ShiftSpec("dynamics", "uniform", {"param": "gravity"}, schedule=None, seed=None, name="g")

env = simshift.make_robust("Hopper-v5", shifts=shifts, seed=0, max_episode_steps=50)
observation, info = env.reset(seed=1, options={"shifts": {"motors": 0.9}})
assert info["shifts"]["motors"] == 0.9 and list(env.shifts) == list(info["shifts"])
env.step(load_policy("hopper-nominal")(observation))
env.load_state_dict(json.loads(json.dumps(env.state_dict())))
assert get_adapter(env).read("actuator_gear", "leg_joint") == 180

wrapped = simshift.build_pipeline(gymnasium.make("Pendulum-v1"), [gravity.to_dict()], seed=0)
assert 0.8 < wrapped.reset()[1]["shifts"]["g"] < 1.2
assert simshift.RobustConfig.from_dict({"env_id": "CartPole-v1"}).make().reset()[1]["shifts"] == {}
assert check_adapter(lambda: gymnasium.make("Pendulum-v1"), params=["gravity"]) == {"gravity": "ok"}

envs = simshift.make_robust_vec(
    "Hopper-v5", num_envs=4, shifts=[gravity], seed=0, num_threads=1, autoreset_mode="SameStep"
)
draws = envs.reset()[1]["shifts"]["g"]
model = envs.get_model(3)
assert isinstance(model, mujoco.MjModel) and model.opt.gravity[2] == -9.81 * draws[3]
envs.step(envs.action_space.sample())

randomizer = simshift.Randomizer(Batch(model, 4), [gravity], seed=0)
randomizer.resample(worlds=None)
randomizer.step()
assert np.array_equal(randomizer.values["g"], draws)
simshift.ExternalSamples(randomizer).use(lambda: [1.1])
randomizer.resample([0])
assert randomizer.values["g"][0] == 1.1
randomizer.restore()

adr = simshift.ADR([gravity], {"g": {"init_range": [1, 1], "delta": 0.1}}, thresholds=(0, 1), queue_length=1, seed=0)
adapted = adr.wrap(simshift.make_robust_vec("Hopper-v5", 8, adr.shifts, max_episode_steps=3), objective="length")
adapted.reset()
for _ in range(40):
    adapted.step(adapted.action_space.sample())
assert np.allclose(adr.ranges["g"], (0.8, 1.2))

result = simshift.check("Hopper-v5", [gravity], episodes=2, steps=10, strict=True)
assert result and result["g"].verdict == "live" and result.to_dict()["passed"]
assert simshift.sample("Hopper-v5", [gravity], draws=10)[0].values.shape == (10, 1)

task = {"env_id": "Hopper-v5", "max_episode_steps": 10}
results = simshift.evaluate(
    task, "random", HERE / "grid.yaml", 2, "grid", seed=1, overwrite=False, num_threads=1, progress=False
)
assert len(results["policies"]["random"]["conditions"]["nominal"]["returns"]) == 2
assert results["methods"]["random"]["summary"]["mean"].keys() == {"value", "low", "high"}
limits = simshift.limits(task, "random", "gravity=0.5:2", share=0.9, points=2, episodes=2, out="limits")
assert limits["policies"]["random"]["parameters"]["gravity"]["upper"]["value"] > 1
assert "g" in simshift.sensitivity(task, "random", [gravity], samples=8)["policies"]["random"]["parameters"]
worst = simshift.worst_case(task, "random", [gravity], budget=12, episodes=1, rescore=2)
assert 0.8 <= worst["policies"]["random"]["searches"]["cmaes"]["point"]["g"] <= 1.2
again = simshift.replay("grid", policy="random", condition="nominal", episode=1)
assert again["return"] == again["stored_return"]
assert simshift.report(["grid", "limits"], out="all.html", export="paper").exists()

returns = np.arange(20.0)
assert (cvar(returns, 0.1), iqm(returns), condition_metrics(returns)["return_mean"]) == (0.5, 9.5, 9.5)
assert confidence_interval(returns).low < 9.5 and paired_difference(returns + 1, returns).value == 1

try:
    ShiftSpec("dynamics", "unifrom")
except simshift.ShiftError as error:
    assert isinstance(error, ValueError) and issubclass(simshift.NoEffectWarning, simshift.ShiftWarning)
else:
    raise AssertionError("a wrong mode was accepted")
