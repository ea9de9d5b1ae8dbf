"""Runs of every mode through the public API, which every later release must repeat number for number.

    python tests/released/scenarios.py FILE

writes the record that `test_released_runs.py` compares with. `runs.pkl.xz` is the record of release 263f508.
"""

import json
import lzma
import pickle
import sys
import warnings
from functools import partial
from importlib.util import find_spec

import gymnasium
import mujoco
import numpy as np

import simshift
from simshift.adapters import DynamicsAdapter, MujocoDynamicsAdapter, register_adapter
from simshift.backends.mujoco.versions import Batch

STEPS, LIMIT, WORLDS = 23, 5, 3
ROBOT = """
<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1"/>
    <body name="torso" pos="0 0 1">
      <freejoint/>
      <geom name="chest" type="box" size=".1 .15 .2" rgba=".8 .2 .1 1"/>
      <body name="foot" pos="0 0 -.3">
        <joint name="ankle" axis="0 1 0" range="-40 40" damping=".3" armature=".01"/>
        <geom name="toe" type="capsule" size=".04 .1" rgba=".1 .3 .9 1"/>
      </body>
    </body>
  </worldbody>
  <actuator><position name="servo" joint="ankle" kp="20" kv="1"/></actuator>
</mujoco>"""
LINEAR = {"type": "linear", "start": 0.2, "end": 1, "t0": 1, "t1": 4}
TRAINING = {"type": "linear", "start": 0.1, "end": 1, "t1": 40, "clock": "training"}
SINE, STEP = {"type": "sine", "start": 0.5, "end": 1.2, "period": 7}, {"type": "step", "start": 0, "end": 1, "t1": 2}


def shift(target, mode, schedule=None, name=None, seed=None, **params):
    return {"target": target, "mode": mode, "params": params, "schedule": schedule, "name": name, "seed": seed}


dynamics = partial(shift, "dynamics")
MASS = dynamics("uniform", name="mass", param="body_mass_inertia", index="all", per_entity=True)
GRAVITY = dynamics("gauss", name="gravity", param="gravity", sigma=0.6)
FRICTION = dynamics("loguniform", name="friction", param="geom_friction", index="all", low=0.3, high=2)
GEAR = dynamics("choice", name="gear", param="actuator_gear", index="all", values=[0.7, 1, 1.2], weights=[1, 0.5, 2])
PUSH = dynamics("push", SINE, "push", body="torso", force=40, interval=3, duration=2)

# The shifts that have kernels on Warp.
IN_KERNELS = {
    "drawn": [MASS, GRAVITY, FRICTION, GEAR],
    "fixed": [
        dynamics("scale", LINEAR, param="gravity", factor=1.2),
        dynamics("set", param="dof_armature", index="all", value=0.4),
        dynamics("uniform", SINE, param="dof_damping", index="all", operation="set", low=1, high=2, nominal=0.5),
        dynamics("gauss", STEP, param="dof_frictionloss", index="all", operation="add", mu=0.1, clip=[0, 0.15]),
        dynamics("uniform", {"start": 0.5}, seed=9, param="body_mass", index="foot"),
    ],
    "buckets": [
        dynamics("uniform", param="body_mass", index="all", buckets=4, per_entity=True),
        dynamics("gauss", param="gravity", buckets=5, rounding="down"),
        dynamics("loguniform", param="geom_friction", index="all", buckets=1),
        dynamics("gauss", param="dof_damping", index="all", sigma=2, saturate=True, stream="shared"),
        dynamics("gauss", param="dof_armature", index="all", sigma=0, mu=1.1, stream="shared"),
    ],
    "ranges": [
        dynamics("uniform", TRAINING, param="body_mass", index="foot", scheduled="range", resample=7),
        dynamics("loguniform", TRAINING, param="geom_friction", index="all", scheduled="range", clip=[0.85, 1.1]),
        dynamics("gauss", TRAINING, param="gravity", operation="add", scheduled="range", buckets=9),
        dynamics("choice", param="actuator_gear", index="all", values=[0.5, 1, 2], resample="once"),
    ],
    "disturbances": [
        PUSH,
        dynamics("push", name="wind", body="foot", force=5, interval=4, direction=[1, 0, 1]),
        dynamics("kick", LINEAR, body="torso", velocity=0.3, interval=2, direction="random_x"),
        shift("transition", "gauss", SINE, q_sigma=0.001, v_sigma=0.02),
        dynamics("scale", LINEAR, param="body_mass", index="torso", factor=1.3),
    ],
}
ON_THE_HOST = {
    "stacked": [
        dynamics("uniform", name="first", param="body_mass", index="all"),
        dynamics("gauss", name="second", param="body_mass", index="foot", stack=True, sigma=0.5),
        dynamics("uniform", param="body_inertia_xyz", index="torso", per_component=True, low=0.3, high=3),
    ],
    "placed": [dynamics("translate", STEP, param="geom_margin", index="floor", offset=0.01)],
}
SIGNALS = {
    "observations": [
        shift("observation", "gauss", LINEAR, sigma=0.01, correlated={"sigma": 0.02, "resample": 7}),
        shift("observation", "uniform", operation="scale", low=0.9, high=1.1, probability=0.5),
        shift("observation", "shift", SINE, shift=0.1),
        shift("observation", "relative", frac=0.1),
        shift("observation", "bias", name="bias", low=-0.1, high=0.2),
        shift("observation", "bias", sigma=0.1),
        shift("observation", "gauss", name="part", sigma=0.1, keys="joint_vel"),
    ],
    "actions": [
        shift("action", "gauss", TRAINING, sigma=0.1, scheduled="range", correlated={"sigma": 0.1}),
        shift("action", "uniform", low=-0.1, high=0.1),
        shift("action", "shift", shift=0.05),
        shift("action", "oppose", eps=0.1),
        shift("action", "adversarial", eps=0.05),
    ],
    "rewards": [
        *(shift(target, "gauss", sigma=0.1) for target in ("reward", "cost")),
        *(shift(target, "uniform", low=-0.1, high=0.3) for target in ("reward", "cost")),
        *(shift(target, "shift", shift=0.5) for target in ("reward", "cost")),
        shift("reward", "delay", steps=2),
        shift("latency", "delay", steps=3, release="shift"),
    ],
    "delays": [
        shift("latency", "fixed", steps=1),
        shift("latency", "buffer", name="buffer", low=0, high=3),
        shift("latency", "buffer", low=0, high=2, resample="step"),
        shift("latency", "interp", name="interp", low=0.001, high=0.02),
        shift("latency", "interp", LINEAR, low=0, high=0.01, resample="step"),
        shift("latency", "substep", SINE),
    ],
}
COLOURS = [
    shift("appearance", "hue", LINEAR, geom="chest", degrees=70),
    shift("appearance", "tint", geom="floor", degrees=200),
    shift("appearance", "swap", name="swap", geom_a="toe", geom_b="floor"),
    shift("appearance", "uniform", param="geom_rgba", index="chest", component=0, low=0.5, high=1),
]
BODIES = [
    dynamics("uniform", param="geom_density", index="toe"),
    dynamics("uniform", param="actuator_kp", index="all"),
    dynamics("uniform", param="joint_limit_upper", index="ankle"),
    dynamics("uniform", param="freejoint_pos", index="torso", operation="add", low=0, high=0.1),
]
ADAPTED = [MASS, GRAVITY, FRICTION, GEAR, SIGNALS["delays"][1], SIGNALS["delays"][3], SIGNALS["observations"][4]]
RANGES = {
    "mass": {"init_range": [0.95, 1.05], "delta": 0.05},
    "gravity": {"init_range": [0.9, 1.1], "limits": [0.5, 1.5], "delta": 0.1},
    "friction": {"init_range": [0.9, 1.1], "delta": 1.2, "delta_style": "multiplicative"},
    "gear": {"init_range": [1, 1], "delta": 0.2},
    "buffer": {"init_range": [0, 1], "delta": 1},
    "interp": {"init_range": [0.001, 0.002], "delta": 0.002},
    "bias": {"init_range": [0, 0.01], "delta": 0.01},
    "mine": {"init_range": [0, 1], "limits": [-1, 4], "delta": 1, "shift": None, "type": "categorical"},
}
TASKS = "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum Pusher Reacher"
TASKS += " Swimmer Walker2d"
AUTORESET_MODES = ("NextStep", "SameStep", "Disabled")
FIELDS = ("body_mass", "body_inertia", "geom_friction", "actuator_gear", "dof_damping", "dof_armature")
FIELDS += ("dof_frictionloss", "geom_margin", "geom_rgba", "actuator_gainprm", "jnt_range")


class Counter:
    """External samples that show how often, and in which order, they were asked for."""

    def __init__(self, size):
        self.size, self.calls = size, 0

    def sample(self):
        self.calls += 1
        return 1 + 0.15 * np.sin(self.calls + np.arange(self.size))


class Tank(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (2,), np.float64)
    leak = 0.1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(0, 1, 2), 0
        return self.level, {}

    def step(self, action):
        self.level, self.steps = self.level * (1 - self.leak) + 0.1 * action, self.steps + 1
        return self.level, float(self.level[0]), False, self.steps == LIMIT, {}


class TankAdapter(DynamicsAdapter):
    def __init__(self, tank):
        self.tank = tank

    def list_params(self):
        return ["leak"]

    def get_nominal(self, param, index=None):
        return Tank.leak

    def set_param(self, param, value, index=None):
        self.tank.leak = value

    def read(self, param, index=None):
        return self.tank.leak


register_adapter(Tank, TankAdapter)


def numbers(value):
    """Flatten nested dicts, lists and arrays. What is no number is left out."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return np.concatenate([np.zeros(0), *map(numbers, value)])
    return np.zeros(0) if value is None or isinstance(value, str) else np.ravel(value).astype(np.float64)


def action(space, step):
    if isinstance(space, gymnasium.spaces.Box):
        return (0.4 * np.sin(step + np.arange(np.prod(space.shape)))).reshape(space.shape).astype(space.dtype)
    return np.full(space.shape, step % 2)[()]


class Run:
    """Something with shifts, and a fixed way to step it. A pickle holds only `parts`."""

    def __init__(self, parts):
        self.parts, self.draws, self.motion = parts, [], []

    def play(self, steps):
        """Take these steps, and return the draws and the motion."""
        self.draws, self.motion = [], []
        for step in steps:
            self.step(step)
            if adr := self.parts.get("adr"):
                self.draws.append([adr.ranges, adr.value("mine"), adr.logs()])
        return {"draws": numbers(self.draws), "motion": numbers(self.motion)}

    def pins(self, step):
        return self.parts.get("pins") if step % 11 == 0 else None

    def note(self, *results, info):
        info = dict(info)
        self.draws.append([info.pop("shifts", None), info.get("final_info", {}).get("shifts")])
        self.motion.append([results, info.get("final_obs"), info.get("cost")])


class Single(Run):
    def step(self, step):
        env = self.parts["subject"]
        if step:
            *results, info = env.step(action(env.action_space, step))
            self.note(*results, info=info)
        if not step or results[2] or results[3]:
            observation, info = env.reset(options={"shifts": self.pins(step)} if self.pins(step) else None)
            self.note(observation, info=info)

    def next_draws(self):
        return self.parts["subject"].reset()[1]["shifts"]


class Restarting(Single):
    """A copy of a Box2D task comes without its bodies, so the second part begins with a reset."""

    def step(self, step):
        super().step(step % STEPS)


class Vector(Single):
    def step(self, step):
        envs = self.parts["subject"]
        resets = np.full(envs.num_envs, step == 0)
        if step:
            *results, info = envs.step(action(envs.action_space, step))
            self.note(*results, info=info)
            if self.parts["mode"] == "Disabled":
                resets |= results[2] | results[3]
        # The worlds get out of step with each other.
        resets[0] |= step % 11 == 0 and self.parts["resets"]
        if resets.any():
            pins = {"shifts": self.pins(step)} if self.pins(step) else {}
            observations, info = envs.reset(options={"reset_mask": resets, **pins})
            self.note(observations, info=info)


class OwnLoop(Run):
    def step(self, step):
        randomizer, sim = self.parts["subject"], self.parts["sim"]
        count = len(next(iter(randomizer.values.values())))
        worlds = np.flatnonzero((step == 0) | ((step + np.arange(count)) % 3 == 0))
        if step and (adr := self.parts.get("adr")):
            adr.report(worlds, 4.0 + step % 3 + 0 * worlds)
        randomizer.resample(worlds, seed=5 if step == 30 else None, pins=self.pins(step))
        randomizer.step()
        self.draws.append(randomizer.values)
        self.motion.append(self.advance(sim))

    def advance(self, sim):
        if isinstance(sim, Batch):
            sim.step()
            return [sim.bind("qpos").copy(), *(getattr(sim.get_model(WORLDS - 1), field).copy() for field in FIELDS)]
        mujoco.mj_step(*sim)
        return [sim[1].qpos.copy(), *(getattr(sim[0], field).copy() for field in FIELDS)]

    def next_draws(self):
        self.parts["subject"].resample()
        return self.parts["subject"].values


class WarpLoop(OwnLoop):
    def advance(self, sim):
        # Without a step of the physics, the state shows exactly what the shifts have done to it.
        model, data = sim
        arrays = [data.qpos, data.qvel, data.xfrc_applied, model.opt.gravity]
        return [array.numpy().copy() for array in (*arrays, *(getattr(model, field) for field in FIELDS[:8]))]


def with_samples(parts, labels):
    if labels:
        samples = simshift.ExternalSamples(parts["subject"], labels)
        samples.use(Counter(len(samples.names)))
        # An environment's pickle has the generator already.
        parts["samples"] = samples if "sim" in parts else None
    return parts


def single(shifts, task="Hopper-v5", pins=None, sampled=None):
    env = simshift.make_robust(task, shifts, 3, max_episode_steps=LIMIT)
    return Single(with_samples({"subject": env, "pins": pins}, sampled))


def vector(shifts, mode="NextStep", task="Hopper-v5", pins=None, sampled=None, resets=True):
    envs = simshift.make_robust_vec(task, WORLDS, shifts, 3, autoreset_mode=mode, max_episode_steps=LIMIT)
    return Vector(with_samples({"subject": envs, "mode": mode, "pins": pins, "resets": resets}, sampled))


def new_adr(shifts):
    ranges = {name: keys for name, keys in RANGES.items() if name in ["mine", *(item["name"] for item in shifts)]}
    return simshift.ADR(shifts, ranges, thresholds=(2, 4.5), queue_length=1, boundary_fraction=0.7, seed=2)


def adapted_vector(mode):
    adr = new_adr(ADAPTED)
    run = vector(adr.shifts, mode, pins={"gravity": 1.05})
    run.parts |= {"subject": adr.wrap(run.parts["subject"], "length"), "adr": adr}
    return run


def own_loop(kind, shifts, pins=None, sampled=None, adapts=False):
    model = mujoco.MjModel.from_xml_string(ROBOT)
    if kind == "warp":
        import mujoco_warp

        sim = mujoco_warp.put_model(model), mujoco_warp.make_data(model, nworld=WORLDS)
        target, options = simshift.adapters.MujocoWarpAdapter(*sim, mj_model=model), {}
    elif kind == "batch":
        sim = target = Batch(model, WORLDS, 1)
        options = {}
    else:
        sim = model, mujoco.MjData(model)
        target, options = (model, {"data": sim[1]}) if kind == "model" else (MujocoDynamicsAdapter(*sim), {})
    parts = {"sim": sim, "pins": pins}
    if adapts:
        parts["adr"] = new_adr(shifts)
        parts["subject"] = parts["adr"].randomizer(target, **options)
    else:
        parts["subject"] = simshift.Randomizer(target, shifts, 3, **options)
    return (WarpLoop if kind == "warp" else OwnLoop)(with_samples(parts, sampled))


def tank(*more):
    shifts = [dynamics("uniform", LINEAR, param="leak"), *more]
    return Single({"subject": simshift.build_pipeline(Tank(), shifts, 3)})


def _scenarios():
    groups, pins = IN_KERNELS | ON_THE_HOST | SIGNALS, {"gravity": 1.1, "push": 1, "buffer": 2}
    pinned, sampled = [GRAVITY, MASS, PUSH, SIGNALS["delays"][1]], ["body_mass[foot]", "gravity"]
    for name, shifts in groups.items():
        yield f"single-{name}", partial(single, shifts)
        for mode in AUTORESET_MODES:
            yield f"vector-{name}-{mode}", partial(vector, shifts, mode)
    yield "single-pins", partial(single, pinned, pins=pins)
    yield "single-external", partial(single, IN_KERNELS["ranges"], sampled=sampled)
    yield "vector-prefetched", partial(vector, IN_KERNELS["drawn"], resets=False)
    for mode in AUTORESET_MODES:
        yield f"vector-pins-{mode}", partial(vector, pinned, mode, pins=pins)
        yield f"vector-external-{mode}", partial(vector, IN_KERNELS["ranges"], mode, sampled=sampled)
        yield f"vector-adr-{mode}", partial(adapted_vector, mode)
    for task in TASKS.split():
        yield f"vector-{task}", partial(vector, [MASS, SIGNALS["actions"][1]], task=f"{task}-v5")
    for kind in ("model", "batch", "warp"):
        for name, shifts in (IN_KERNELS | ON_THE_HOST).items():
            yield f"{kind}-{name}", partial(own_loop, kind, shifts)
        yield f"{kind}-pins", partial(own_loop, kind, pinned[:3], pins={"gravity": 1.1, "push": 1})
        yield f"{kind}-external", partial(own_loop, kind, IN_KERNELS["ranges"], sampled=sampled)
        yield f"{kind}-adr", partial(own_loop, kind, ADAPTED[:4], adapts=True)
    yield "adapter-bodies", partial(own_loop, "adapter", BODIES)
    yield "adapter-colours", partial(own_loop, "adapter", COLOURS)
    yield "single-tank", partial(tank, shift("action", "rotate", SINE, degrees=20))
    yield "single-pendulum", partial(single, [GRAVITY, SIGNALS["actions"][1]], "Pendulum-v1")
    yield "vector-pendulum", partial(vector, [GRAVITY, SIGNALS["actions"][1]], task="Pendulum-v1")
    yield "box2d-lander", lambda: Restarting(single([GRAVITY], "LunarLander-v3").parts)
    yield "maze-point", partial(single, [MASS, shift("action", "oppose_goal", eps=0.3)], "PointMaze_UMaze-v3")


SCENARIOS = dict(_scenarios())
# The module that a kind of scenario needs, beside simshift's own dependencies.
NEEDS = {"warp": "mujoco_warp", "box2d": "Box2D", "maze": "gymnasium_robotics"}
FIRST, SECOND = range(STEPS), range(STEPS, 2 * STEPS)


def record(make):
    """Play a scenario, and keep a pickle and a checkpoint from its middle, where those can be had."""
    run = make()
    found = {"first": run.play(FIRST)}
    try:
        found["pickle"] = pickle.dumps(run.parts)
        found["after_pickle"] = type(run)(pickle.loads(found["pickle"])).play(SECOND)
    except (TypeError, ValueError, AttributeError, pickle.PicklingError):
        found.pop("pickle", None)
    if hasattr(run.parts["subject"], "state_dict") and not {"adr", "samples"} & run.parts.keys():
        found["checkpoint"], resumed = json.dumps(run.parts["subject"].state_dict()), make()
        resumed.parts["subject"].load_state_dict(json.loads(found["checkpoint"]))
        found["next_draws"] = numbers(resumed.next_draws())
    found["second"] = run.play(SECOND)
    return found


if __name__ == "__main__":
    # Under its own name, so that pickles name `scenarios.Tank`.
    import scenarios

    warnings.simplefilter("ignore")
    records = {}
    for name, make in scenarios.SCENARIOS.items():
        if find_spec(NEEDS.get(name.partition("-")[0], "numpy")):
            records[name] = scenarios.record(make)
    with lzma.open(sys.argv[1], "wb") as file:
        pickle.dump(records, file)
