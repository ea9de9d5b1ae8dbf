"""A study's own Ray cluster: where it listens, what its workers find, and that its failures end the study."""

import ipaddress
import json
import socket
import subprocess

import pytest
from support import command

from simshift import ShiftError, evaluate

pytest.importorskip("ray", reason="needs the extra 'ray'")

# Ray is imported first, as in a program that uses it too. The sockets are noted when a worker has played a batch.
PROGRAM = """
import ray
import json, os, psutil
from simshift.analysis.study.journal import Journal
from simshift.cli import main

def put(self, *batch, put=Journal.put):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = []
    for process in processes:
        try:
            found = process.net_connections("inet")
            sockets += [[process.name(), own.status, own.laddr.ip, own.raddr and own.raddr.ip] for own in found]
        except psutil.NoSuchProcess:
            pass
    json.dump(sockets, open("sockets.json", "w"))
    put(self, *batch)

Journal.put = put
main()
"""
FILES = {
    "my_task.py": "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')",
    "policies/mine.py": "import lean\nact = lambda observation: lean.side(observation)",
    "policies/lean.py": "side = lambda observation: int(observation[2] > 0)",
    "bin/study.py": PROGRAM,
}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_it_is_confined_to_loopback_and_its_workers_find_the_users_modules(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    options = ["--policy", "policies/mine.py:act", "--sweep", "gravity=2", "--episodes", 2, "--ray"]
    process = command("bin/study.py", "evaluate", "my_task:Mine-v0", *options, cwd=tmp_path, stderr=subprocess.PIPE)
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    sockets = json.loads((tmp_path / "sockets.json").read_text())
    assert {"gcs_server", "raylet"} <= {name for name, status, *_ in sockets if status == "LISTEN"}
    assert [entry for entry in sockets if not all(map(is_loopback, filter(None, entry[2:])))] == []


def test_an_address_at_which_nothing_listens_is_refused_at_once():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ShiftError, match="cannot reach Ray"):
            evaluate("Hopper-v5", "random", [{"name": "nominal"}], ray=f"127.0.0.1:{silent.getsockname()[1]}")
