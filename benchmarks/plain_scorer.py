"""The error of a model on logs, and the coverage of a band, by a plain `mj_step` loop that uses nothing of simshift.

The logs must be CSV files in simshift's own layout, without gaps, of a robot with only hinges and slides.
"""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import mujoco
import numpy as np


class PlainLog:
    """A log's positions, velocities and commands in the model's order. What it lacks has the model's default."""

    def __init__(self, path: Path, model: mujoco.MjModel) -> None:
        names = path.read_text().partition("\n")[0].split(",")
        table = dict(zip(names, np.loadtxt(path, delimiter=",", skiprows=1).T, strict=True))
        self.times, joints = table["time"], [model.joint(joint).name for joint in range(model.njnt)]
        self.qpos = np.array(
            [table.get(f"qpos:{name}", 0 * self.times + own) for name, own in zip(joints, model.qpos0, strict=True)]
        ).T
        rows = np.arange(len(self.times))
        before, after = np.maximum(rows - 1, 0), np.minimum(rows + 1, rows[-1])
        slopes = (self.qpos[after] - self.qpos[before]).T / (self.times[after] - self.times[before])
        self.qvel = np.array([table.get(f"qvel:{name}", own) for name, own in zip(joints, slopes, strict=True)]).T
        self.ctrl = np.array([table[f"ctrl:{model.actuator(row).name}"] for row in range(model.nu)]).T
        is_hinge = model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)
        self.hinges = [at for at, name in enumerate(joints) if is_hinge[at] and f"qpos:{name}" in table]

    def windows(self, horizon: float) -> Iterator[slice]:
        """Yield the rows of each window, its start included."""
        first = 0
        while self.times[-1] - self.times[first] >= horizon - 1e-9:
            last = np.flatnonzero(self.times <= self.times[first] + horizon + 1e-9)[-1]
            yield slice(first, last + 1)
            first = last

    def controls(self, edges: np.ndarray, delays: np.ndarray) -> np.ndarray:
        """Return the mean of each held command between the edges."""
        knots = np.array([self.times[0] - 10, *self.times[1:], self.times[-1] + 10])
        sums = np.vstack([0 * self.ctrl[0], np.cumsum(self.ctrl * np.diff(knots)[:, None], axis=0)])
        means = [np.diff(np.interp(edges - delay, knots, own)) for own, delay in zip(sums.T, delays, strict=True)]
        return np.array(means).T / np.diff(edges)[:, None]


def differences(model: mujoco.MjModel, paths: Sequence[Path], horizon: float) -> np.ndarray:
    """Return the simulated less the logged angles, in mrad, for all rows of all windows."""
    model, found = copy.copy(model), []
    delays, data = np.array(getattr(model, "actuator_delay", np.zeros(model.nu))), mujoco.MjData(model)
    if delays.any():
        model.actuator_delay[:] = 0
    for log in (PlainLog(path, model) for path in paths):
        for rows in log.windows(horizon):
            mujoco.mj_resetData(model, data)
            data.qpos, data.qvel, times = log.qpos[rows.start], log.qvel[rows.start], log.times[rows]
            edges = times[0] + model.opt.timestep * np.arange(np.ceil(horizon / model.opt.timestep) + 1)
            simulated = [data.qpos.copy()]
            for data.ctrl in log.controls(edges, delays):
                mujoco.mj_step(model, data)
                simulated.append(data.qpos.copy())
            for at in log.hinges:
                own = np.interp(times[1:], edges, np.array(simulated)[:, at]) - log.qpos[rows][1:, at]
                found.append(own + np.inf if data.warning.number.any() else own)
    return 1e3 * np.concatenate(found)


def error(model: mujoco.MjModel, paths: Sequence[Path], horizon: float) -> float:
    """Return the root mean square of the differences."""
    return float(np.sqrt(np.mean(differences(model, paths, horizon) ** 2)))


def band(models: Sequence[mujoco.MjModel], paths: Sequence[Path], horizon: float) -> tuple[float, float]:
    """Return the coverage and the band score of some models."""
    replays = np.array([differences(model, paths, horizon) for model in models])
    outside = np.maximum(np.maximum(replays.min(axis=0), -replays.max(axis=0)), 0)
    return float(np.mean(outside <= 2)), float(np.mean(np.ptp(replays, axis=0) + 20 * outside))
