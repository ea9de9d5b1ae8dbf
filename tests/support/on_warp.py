"""What the tests of simulators on Warp share: the devices, and graphs."""

import pytest

wp = pytest.importorskip("warp", reason="needs the extra 'warp'")
wp.config.log_level = wp.LOG_WARNING

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not wp.is_cuda_available(), reason="needs CUDA"))]


def captured(device, work):
    """Return a function that replays `work` as a graph."""
    with wp.ScopedDevice(device), wp.ScopedCapture(device=device) as capture:
        work()
    return lambda: wp.capture_launch(capture.graph)


def mask(values, device="cpu"):
    return wp.array([bool(value) for value in values], dtype=wp.bool, device=device)
