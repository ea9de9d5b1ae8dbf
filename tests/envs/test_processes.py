"""Ctrl-C, forks, and checkpoints that another process takes up."""

import json
import os
import signal
import subprocess
import sys
from itertools import count

import numpy as np
import psutil
import pytest
from support import assert_same, needs_threads, shift
from support import signal as signal_shift

import simshift
from simshift import make_robust, make_robust_vec

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
RAMP = {"type": "linear", "start": 0.5, "end": 1, "t1": 20, "clock": "training"}
SHIFTS = [
    shift("uniform", "body_mass_inertia", index="all", per_entity=True, schedule=RAMP),
    shift("gauss", "gravity", resample=7),
    shift("push", interval=2, duration=1),
    signal_shift("latency", "substep"),
    signal_shift("latency", "buffer", high=3, resample="step"),
    signal_shift("observation", "gauss"),
]


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def output_of(process):
    try:
        out, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out


FORKS = """
import gc, os, signal, sys
import numpy as np
from simshift import make_robust_vec

envs = make_robust_vec("Hopper-v5", 4, [dict(target="dynamics", mode="uniform", params=dict(param="gravity"))], 0,
                       num_threads=2)
envs.reset()

def run():
    print([envs.step(np.ones((4, 3)))[0].sum() for _ in range(40)], flush=True)

for deed in ("del envs; gc.collect()", "envs.close()", "pass", "run()"):
    if not os.fork():
        signal.alarm(20)
        exec(deed)
        sys.exit()
    assert os.wait()[1] == 0, deed
run()
"""


@POSIX
def test_a_forked_child_may_drop_close_or_step_a_threaded_environment():
    in_child, in_parent = output_of(python(FORKS)).splitlines()
    assert in_child == in_parent


TRAINS = """
import signal
import numpy as np
from simshift import make_robust_vec

signal.signal(signal.SIGINT, signal.default_int_handler)
envs = make_robust_vec("Hopper-v5", 64, num_threads=4)
envs.reset()
print(flush=True)
while True:
    envs.step(np.ones((64, 3)))
"""


@POSIX
def test_ctrl_c_ends_a_program_that_never_closes_its_environment():
    with python(TRAINS) as process:
        try:
            process.stdout.readline()
            assert psutil.Process(process.pid).children() == []
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == -signal.SIGINT
        finally:
            process.kill()


def interrupted(call, at):
    """Run `call`, with Ctrl-C as it enters its `at`-th function of ours. Return whether it got that far."""
    calls, ours = count(), os.path.dirname(simshift.__file__)

    def trace(frame, event, argument):
        is_generator = frame.f_code.co_flags & 0x20
        if frame.f_code.co_filename.startswith(ours) and not is_generator and next(calls) == at:
            raise KeyboardInterrupt

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.parametrize("worlds", [None, 2])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_after_ctrl_c_at_any_point_a_reset_starts_afresh(worlds, method):
    shifts = [shift("uniform", "body_mass_inertia", index="all"), *SHIFTS[1:]]
    env = make_robust_vec("Hopper-v5", worlds, shifts, 0) if worlds else make_robust("Hopper-v5", shifts, 0)
    action = np.ones(env.action_space.shape)

    def episode():
        return env.reset(seed=5), env.step(action), env.step(action)

    expected = episode()
    for at in count(step=3):
        if not interrupted(env.reset if method == "reset" else lambda: env.step(action), at):
            break
        assert_same(episode(), expected, 0, f"interrupted at call {at}")
    assert at > 30


@needs_threads
def test_closing_after_ctrl_c_stops_the_threads():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before = threads()
    envs = make_robust_vec("Hopper-v5", 8, SHIFTS, num_threads=4)
    envs.reset()
    workers = threads() - before
    assert len(workers) == 3
    assert interrupted(lambda: envs.step(np.ones((8, 3))), 40)
    envs.close()
    assert not workers & threads()


GO_ON = """
import numpy as np
from simshift import make_robust, make_robust_vec

def build(shifts):
    # No seed, so only the state can tell the streams. The task's own noise is not the shifts' to keep.
    task = dict(shifts=shifts, reset_noise_scale=0.0, max_episode_steps=4)
    return make_robust("Hopper-v5", **task), make_robust_vec("Hopper-v5", 3, **task)

def go_on(env):
    rows = []
    for _ in range(3):
        rows.append(env.reset()[0].tolist())
        rows += [env.step(np.full(env.action_space.shape, step / 4))[0].tolist() for step in range(4)]
    return rows
"""
RESUMES = """
import json, sys
shifts, states = json.load(open(sys.argv[1]))
envs = build(shifts)
for env, state in zip(envs, states):
    env.load_state_dict(state)
print(json.dumps([go_on(env) for env in envs]))
"""


def test_a_state_dict_resumes_the_exact_streams_in_a_new_process(tmp_path):
    shared = {}
    exec(GO_ON, shared)
    envs, go_on = shared["build"](SHIFTS), shared["go_on"]
    earlier = [go_on(env) for env in envs]
    path = tmp_path / "state.json"
    path.write_text(json.dumps([[spec.to_dict() for spec in SHIFTS], [env.state_dict() for env in envs]]))
    resumed = json.loads(output_of(python(GO_ON + RESUMES, str(path), env=os.environ | {"PYTHONHASHSEED": "7"})))
    assert resumed == [go_on(env) for env in envs] != earlier
