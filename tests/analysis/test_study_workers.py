"""Studies off the fast path in worker processes, against the same studies in one process."""

import own_tasks  # noqa: F401
import psutil
import pytest

from simshift import evaluate
from simshift.analysis.study import forked
from simshift.envs.workers.process import Worker
from simshift.envs.workers.trial import can_fork

pytestmark = pytest.mark.skipif(not can_fork(), reason="workers need Linux")


def episodes_of(folder, threads):
    evaluate("SlowPendulum-v0", "random", sweeps=["gravity=0.6,0.8,1.2"], episodes=9, out=folder, num_threads=threads)
    return (folder / "episodes.csv").read_text()


@pytest.mark.parametrize("fault", [None, "death", "hang"])
def test_the_episodes_do_not_depend_on_the_workers_or_their_faults(fault, tmp_path, monkeypatch):
    answers, result, children = [], Worker.result, psutil.Process().children()
    monkeypatch.setattr(forked, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(Worker, "result", lambda worker: answers.append(own := result(worker)) or own)
    if fault:
        monkeypatch.setattr(forked, "_PATIENCE", 0)
        code = "import os; os._exit(1)" if fault == "death" else "import time; time.sleep(999)"
        monkeypatch.setattr(forked, "_call", lambda *_: exec(code))
    assert episodes_of(tmp_path / "two", 2) == episodes_of(tmp_path / "one", 1)
    assert len(answers) == 0 if fault else len(answers) >= 2
    assert set(psutil.Process().children()) <= set(children)
