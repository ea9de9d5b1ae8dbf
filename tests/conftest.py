import ctypes.util
import os
import re
import shutil
from collections import Counter
from importlib.metadata import version
from importlib.util import find_spec

import pytest

# Before MuJoCo is imported: it chooses its renderer then.
if ctypes.util.find_library("OSMesa"):
    os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# On the CPU, JAX would optimise for longer than the tests run. On a GPU, no test process may reserve the memory.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", str(shutil.which("nvidia-smi") is None))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

if find_spec("warp"):
    import warp

    # The tests' scenes are tiny, so compiling the simulators' kernels takes far longer than running them.
    if not warp.is_cuda_available():
        warp.config.optimization_level = 0

IS_EARLIER_MUJOCO = not version("mujoco").startswith("4.2")
# A test file uses Warp if it imports a function or a class from one of these.
WARP_HELPERS = ("on_warp", "newton_scene")


def pytest_collection_modifyitems(items):
    counts = Counter()
    for item in () if os.environ.get("SIMSHIFT_EXHAUSTIVE") else items:
        if marker := item.get_closest_marker("exhaustive"):
            family, every = (item.path, item.originalname), marker.kwargs.get("every")
            if every is None or counts[family] % every:
                item.add_marker(pytest.mark.skip("exhaustive; run it with SIMSHIFT_EXHAUSTIVE=1"))
            counts[family] += 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not (
        item.config.option.markexpr or os.environ.get("SIMSHIFT_REQUIRE_EXTRAS")
    ):
        pytest.skip("slow; run it with -m slow, or with .ci/run")


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Run the command in a folder of its own, and return its exit code, its output and its messages."""
    from simshift.cli import main

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capfd.readouterr()

    return call


@pytest.fixture(autouse=True)
def cuda_rules(request):
    """Enforce CUDA's rules in every test of a file that uses Warp, and in the manual's examples for it."""
    page = getattr(getattr(request.node, "callspec", None), "params", {}).get("page")
    uses_warp = any(getattr(value, "__module__", None) in WARP_HELPERS for value in vars(request.module).values())
    if not (uses_warp or (getattr(page, "stem", None) == "newton" and find_spec("warp"))):
        yield
        return
    from cuda_rules import enforced

    with enforced():
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and IS_EARLIER_MUJOCO and (lacking := _lacking_feature(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], lacking)
    return _required(report)


def _lacking_feature(error):
    """The message of an error, or of its cause, if it says that the installed MuJoCo lacks what a test is about."""
    while error and not (
        found := re.search(
            "Schema violation.*|needs a later MuJoCo.*|.*Upgrade to MuJoCo|No module named 'mujoco.batch'", str(error)
        )
    ):
        error = error.__cause__ or error.__context__
    return error and found[0]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _required((yield))


def _required(report):
    """Where everything is meant to be installed, a skip for want of a package is a failure."""
    wants_package = any(words in str(report.longrepr) for words in ("the extra", "libosmesa6", "chromium"))
    if report.skipped and wants_package and os.environ.get("SIMSHIFT_REQUIRE_EXTRAS"):
        report.outcome = "failed"
    return report
