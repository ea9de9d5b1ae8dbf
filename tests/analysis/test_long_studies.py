"""Studies that are killed, interrupted, short of disk or spread over Ray give the numbers of a plain run."""

import json
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import psutil
import pytest
from landscape import card, idle
from support import command

from simshift import ShiftError, evaluate
from simshift.analysis.study.condition_runner import ConditionRunner

STUDIES = {
    "evaluate": ["--sweep", "a=0.5:1.5:4", "--episodes", 40],
    "worst-case": ["--vary", "a=0.5:1.5", "--vary", "b=0.5:1.5", "--budget", 24, "--rescore", 40],
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start a study in a new process. It, or one of its workers, dies once on reaching a seed."""
    (tmp_path / "task.json").write_text(json.dumps(card("pit", 1.0)))
    monkeypatch.setenv("FUSE", str(tmp_path / "fuse"))
    monkeypatch.setenv("FATAL_SEED", "10035")

    def begin(study, out, *more, dies=False, before=""):
        if dies:
            (tmp_path / "fuse").touch()
        arguments = [study, "task.json", "--policy", "landscape:idle", *STUDIES[study], "--out", out, *more]
        program = f"{before}from simshift.cli import main; main()"
        process = command("-c", program, *arguments, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        return process.communicate()[1], process.returncode

    return begin


def batches(folder):
    with closing(sqlite3.connect(folder / "study.db")) as database:
        return database.execute("SELECT count(*) FROM batches").fetchone()[0]


def same_files(first, second):
    names = ("results.json", "episodes.csv", "report.html")
    return [(first / name).read_bytes() for name in names] == [(second / name).read_bytes() for name in names]


@pytest.mark.slow
@pytest.mark.parametrize(("study", "how", "code"), [("evaluate", "SIGINT", 130), ("worst-case", "SIGKILL", -9)])
@pytest.mark.exhaustive(every=2)
def test_a_stopped_study_resumes_to_the_same_files(start, tmp_path, monkeypatch, study, how, code):
    monkeypatch.setenv("FATAL_SIGNAL", how)
    # A shell's background job inherits an ignored SIGINT; a user's terminal does not.
    listens = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    messages, stopped = start(study, "stopped", dies=True, before=listens)
    assert (stopped, "Traceback" in messages, "goes on from there" in messages) == (code, False, how == "SIGINT")
    assert batches(tmp_path / "stopped") > 0
    assert "different run" in start(study, "stopped", "--seed", 1)[0]
    assert start(study, "stopped")[1] == start(study, "whole")[1] == 0
    assert same_files(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.slow
def test_a_full_disk_keeps_what_was_finished(start, tmp_path):
    cap = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); resource.setrlimit(1, (24576,) * 2);"
    messages, code = start("evaluate", "full", before=cap)
    assert (code, "Traceback" in messages, "so far is kept" in messages) == (2, False, True)
    assert batches(tmp_path / "full") > 0
    assert start("evaluate", "full")[1] == start("evaluate", "whole")[1] == 0
    assert same_files(tmp_path / "full", tmp_path / "whole")


@pytest.mark.exhaustive
def test_ray_with_a_worker_killed_midway(start, tmp_path):
    pytest.importorskip("ray", reason="needs the extra 'ray'")
    messages, code = start("evaluate", "spread", "--ray", dies=True)
    assert (code, (tmp_path / "fuse").exists()) == (0, False), messages
    assert start("evaluate", "whole")[1] == 0
    assert same_files(tmp_path / "spread", tmp_path / "whole")
    started_here = [own for own in psutil.process_iter(["cwd", "status"]) if own.info["cwd"] == str(tmp_path)]
    assert not psutil.wait_procs([own for own in started_here if own.info["status"] != "zombie"], timeout=10)[1]


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Stop a study after three batches, and count the batches from then on."""
    played, play = [], ConditionRunner.play

    def counted(self, policy, jobs, **more):
        played.append(jobs)
        if len(played) == 4:
            raise KeyboardInterrupt
        return play(self, policy, jobs, **more)

    monkeypatch.setattr(ConditionRunner, "play", counted)
    run = {"task": card("bowl", 1.0), "sweeps": ["a=0.5,2"], "episodes": 32, "out": tmp_path}
    return run, played


@pytest.mark.parametrize(("policy", "replayed"), [("random", 0), (idle, 1)])
def test_finished_batches_are_not_played_again(stopped, policy, replayed):
    run, played = stopped
    with pytest.raises(KeyboardInterrupt):
        evaluate(policy=policy, **run)
    resumed = evaluate(policy=policy, **run)
    assert len(played) == 4 + replayed + 3
    assert resumed == evaluate(policy=policy, **run | {"out": None})


def test_another_function_of_the_same_name_does_not_resume(stopped, tmp_path):
    run, _ = stopped
    with pytest.raises(KeyboardInterrupt):
        evaluate(policy={"p": idle}, **run)
    before, other = (tmp_path / "study.db").read_bytes(), {"p": lambda observation: np.ones(1)}
    with pytest.raises(ShiftError, match="different run"):
        evaluate(policy=other, **run)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    assert evaluate(policy=other, **run, overwrite=True) == evaluate(policy=other, **run | {"out": None})
