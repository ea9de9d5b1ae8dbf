"""Single environments in worker processes, against the same environments in one process."""

import copy
import os
import pickle
import subprocess
import sys
import textwrap
from itertools import count

import gymnasium
import mujoco
import numpy as np
import psutil
import pytest
from gymnasium.vector import AutoresetMode
from own_tasks import SlowPendulum
from support import ROOT, actions_for, assert_same, shift, signal

from simshift import ADR, ExternalSamples, ShiftError, make_robust_vec
from simshift.envs.workers import shares, trial

pytestmark = pytest.mark.skipif(not trial.can_fork(), reason="workers need Linux")
GRAVITY = shift("uniform", "gravity", name="gravity")
SHIFTS = [GRAVITY, signal("observation", "relative", name="noise"), signal("latency", "buffer", high=2, name="delay")]


@pytest.fixture
def eager(monkeypatch):
    """Lets workers start however fast this machine is."""
    monkeypatch.setattr(trial, "_LEAST_FOR_WORLD", 0)
    monkeypatch.setattr(trial, "_LEAST_FOR_PROCESS", 1e-9)


def started(task="SlowPendulum-v0", shifts=SHIFTS, processes=3, steps=4, **arguments):
    envs = make_robust_vec(task, 5, shifts, 1, num_threads=processes, **arguments)
    envs.reset(seed=3)
    for actions in actions_for(envs, steps):
        envs.step(actions)
    return envs


def run_alike(ours, theirs, steps=12):
    for actions in actions_for(ours, steps, 1):
        result = ours.step(actions)
        assert_same(result, theirs.step(actions), 0)
        if ours.unwrapped.autoreset_mode == AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            assert_same(*(envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs)), 0)


def pids(envs):
    return sorted(set(envs.map_members(lambda member: os.getpid())) - {os.getpid()})


@pytest.mark.parametrize("mode", AutoresetMode)
def test_results_do_not_depend_on_the_number_of_processes(mode):
    ours, theirs = (started(processes=processes, autoreset_mode=mode) for processes in (3, 1))
    assert (ours.num_processes, theirs.num_processes, len(pids(ours))) == (3, 1, 2)
    run_alike(ours, theirs)
    options = {"reset_mask": np.arange(5) > 2, "shifts": {"gravity": [1, 2, 3, 4, 5]}}
    assert_same(ours.reset(options=options), theirs.reset(options=options), 0)
    with pytest.raises(ShiftError, match="gravity"):
        ours.reset(options={"shifts": {"gravity": [1, 1, 1, 1, np.inf]}})
    run_alike(ours, theirs)
    assert ours.state_dict() == theirs.state_dict() and list(ours.shifts) == list(theirs.shifts)
    assert_same(ours.dt, theirs.dt)
    run_alike(copy.deepcopy(ours), copy.deepcopy(theirs))
    saved = theirs.state_dict()
    run_alike(ours, theirs)
    for envs in (ours, theirs):
        envs.load_state_dict(saved)
    assert_same(ours.reset(), theirs.reset(), 0)


@pytest.mark.parametrize("task", ["BipedalWalker-v3", "FetchPush-v4", "PointMaze_UMaze-v3", "OwnHopper-v0"])
@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
def test_real_tasks(task, eager):
    if "Walker" in task:
        pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    ours, theirs = (started(task, SHIFTS[1:] if "Maze" in task else SHIFTS, own, max_episode_steps=9) for own in (2, 1))
    assert ours.num_processes == 2
    run_alike(ours, theirs, 20)


def test_members_in_workers_can_be_read_and_written(eager):
    ours, theirs = (started("OwnHopper-v0", processes=processes) for processes in (2, 1))
    for envs in (ours, theirs):
        task = envs.envs[4].unwrapped
        assert isinstance(task, gymnasium.Env) and task.spec.id == "OwnHopper-v0"
        task.model.dof_damping[3] *= 4
        task.model.geom_friction[1][0] = 0.3
        task.model.opt.gravity *= 1.5
        task.set_state(task.data.qpos + 0.01, task.data.qvel)
        envs.set_attr("_healthy_reward", [1, 2, 3, 4, 5])
    run_alike(ours, theirs)
    assert ours.get_attr("_healthy_reward") == (1, 2, 3, 4, 5)
    assert_same(ours.call("state_vector"), theirs.call("state_vector"), 0)
    assert isinstance(model := ours.get_model(4), mujoco.MjModel) and model.geom_friction[1, 0] == 0.3
    assert_same(ours.get_data(4).xpos, theirs.get_data(4).xpos, 0)
    run_alike(pickle.loads(pickle.dumps(ours)), copy.deepcopy(theirs))
    with pytest.raises(AttributeError, match="wings"):
        ours.envs[4].unwrapped.wings  # noqa: B018
    with pytest.raises(ShiftError, match="cannot be replaced"):
        ours.envs[4] = None


def test_curricula_and_late_generators_give_the_same_draws():
    def build(processes):
        ranges = {"gravity": {"init_range": [0.9, 1.1], "delta": 0.05}}
        adr = ADR([GRAVITY], ranges, thresholds=(-1e9, -1e8), queue_length=2, seed=0)
        return adr.wrap(make_robust_vec("SlowPendulum-v0", 5, adr.shifts, 0, num_threads=processes))

    ours, theirs = build(2), build(1)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    run_alike(ours, theirs, 40)
    assert ours.num_processes == 2 and ours.curriculum.logs() == theirs.curriculum.logs()
    ours, theirs = started(), started(processes=1)
    for envs in (ours, theirs):
        calls = count(1)
        ExternalSamples(envs).use(lambda random, calls=calls: [random.random() + next(calls)])
    run_alike(ours, theirs)
    assert ours.reset()[1]["shifts"]["gravity"].astype(int).tolist() == [11, 12, 13, 14, 15]


def test_worlds_stay_here_if_they_are_cheap_or_tied_to_this_process(monkeypatch):
    assert started(fault="global generator").num_processes == 1
    assert started(fault=print).num_processes == 1
    for touch, processes in (
        (lambda envs: envs.envs[0], 3),
        (lambda envs: envs.envs[1], 1),
        (lambda envs: envs.get_attr("notes"), 1),
    ):
        touch(envs := started(steps=1))
        run_alike(envs, started(steps=1), 4)
        assert envs.num_processes == processes
    monkeypatch.setattr(trial, "_LEAST_FOR_WORLD", 1.0)
    assert started().num_processes == 1


@pytest.mark.parametrize("fault", ["raise", "exit", "hang"])
def test_a_task_that_fails_after_a_fork_goes_on_here(fault, monkeypatch):
    monkeypatch.setattr(shares, "_FIRST_STEP_SECONDS", 0.3)
    before = psutil.Process().children()
    ours = started(fault=fault)
    assert ours.num_processes == 1 and set(psutil.Process().children()) <= set(before)
    run_alike(ours, started(processes=1))


def test_errors_warnings_and_odd_infos_reach_the_caller():
    envs = started(lambda: SlowPendulum())
    actions = envs.action_space.sample()
    envs.set_attr("fault", "raise")
    with pytest.raises(KeyError, match="no such gear") as caught:
        envs.step(actions)
    assert "own_tasks.py" in str(caught.value.__cause__)
    envs.set_attr("fault", "warn")
    with pytest.warns(UserWarning, match="the gear slips"):
        envs.step(actions)
    envs.set_attr("fault", "lock")
    assert [list(own) for own in envs.step(actions)[4]["lock"]] == [["a", "b"]] * 5


def test_a_dead_worker_gives_an_error_and_close_ends_the_others():
    envs = started()
    workers = [psutil.Process(pid) for pid in pids(envs)]
    workers[1].kill()
    for _ in range(2):
        with pytest.raises(ShiftError, match=r"worker process of worlds \d to \d was killed by SIGKILL"):
            envs.step(envs.action_space.sample())
    envs.close()
    assert not any(worker.is_running() for worker in workers)


def test_workers_of_an_unguarded_script_end_with_their_killed_parent():
    script = """
        import os, time, own_tasks, simshift
        envs = simshift.make_robust_vec(lambda: own_tasks.SlowPendulum(), 6, num_threads=3)
        envs.reset()
        for _ in range(5):
            envs.step(envs.action_space.sample())
        print(envs.num_processes, flush=True)
        time.sleep(100)
    """
    arguments = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, cwd=ROOT / "tests" / "support") as parent:
        count, workers = parent.stdout.readline(), psutil.Process(parent.pid).children()
        parent.kill()
        # The workers hold this pipe open for as long as they live.
        assert parent.communicate(timeout=20)[0] == b""
    assert int(count) == 3 and len(workers) == 2


@pytest.mark.parametrize("task", ["SlowPendulum-v0", "Hopper-v4"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_stable_baselines_keeps_the_workers_and_the_fast_path(task):
    learner = pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    from simshift.sb3 import Bridge

    envs = make_robust_vec(task, 6, [GRAVITY], 0, num_threads=2, autoreset_mode="SameStep")
    learner.A2C("MlpPolicy", Bridge(envs), seed=0).learn(90)
    assert hasattr(envs, "batch") if task == "Hopper-v4" else envs.num_processes == 2
    envs.close()
