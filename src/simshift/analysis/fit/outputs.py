"""Writes the fitted MJCF, and the comments of the fitted ranges."""

import json
import tempfile
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simshift.analysis.fit import scores
from simshift.analysis.fit.identifiability import UNIDENTIFIABLE
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.run import Run
from simshift.analysis.fit.subject import Subject
from simshift.analysis.fit.windows import Windows
from simshift.analysis.stored_files import FITTED, MODEL
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.table import FIELDS
from simshift.spec.errors import ShiftError, ShiftWarning, warn

_OF_ACTUATORS = ("actuator_biastype", "actuator_forcelimited", "actuator_damping", "actuator_delay")
_GEOMETRY = ("body_", "geom_size", "geom_pos", "geom_quat")


def model_file(subject: Subject, fitted: mujoco.MjModel) -> str:
    """Return the MJCF of the subject with the values of a model that the engine has edited."""
    spec = subject.template.build_spec()
    original = spec.compile()
    additions = Additions.of(fitted).beyond(Additions.of(original))
    additions.add_to(spec, original)
    plain = versions.compile_spec(spec, additions.general_bodies)
    cells = [
        (field, row, column)
        for field in FIELDS
        if field not in _OF_ACTUATORS and versions.has(field) and getattr(plain, field).size
        for row, column in np.argwhere(
            (getattr(plain, field) != getattr(fitted, field)).reshape(len(getattr(plain, field)), -1)
        )
    ]
    try:
        versions.copy_back(spec, fitted, cells)
        if any(field.startswith(_GEOMETRY) for field, _, _ in cells):
            versions.state_inertials(spec, fitted)
        _copy_actuators(spec, fitted)
        # The file is written to another folder.
        for folder in ("meshdir", "texturedir"):
            if spec.meshes or spec.textures or spec.hfields:
                setattr(spec, folder, str(subject.path.parent / getattr(spec, folder)))
        spec.compile()
        return str(spec.to_xml())
    except ValueError as error:
        raise ShiftError(f"cannot write the model with these values: {str(error).strip()}") from None


def _copy_actuators(spec: mujoco.MjSpec, fitted: mujoco.MjModel) -> None:
    """Copy what MuJoCo's `copy_back` leaves out."""
    delays, dampings = versions.read(fitted, "actuator_delay"), versions.read(fitted, "actuator_damping")
    for row, actuator in enumerate(spec.actuators):
        actuator.biastype = mujoco.mjtBias(fitted.actuator_biastype[row])
        actuator.forcelimited = mujoco.mjtLimited(int(fitted.actuator_forcelimited[row]))
        if dampings[row]:
            actuator.damping[0] = dampings[row]
        if versions.has("actuator_delay"):
            # With linear interpolation, MuJoCo does not round a delay up to a whole step.
            steps = int(np.ceil(delays[row] / fitted.opt.timestep))
            actuator.delay, actuator.nsample, actuator.interp = delays[row], steps and steps + 1, int(steps > 0)


def range_comments(results: dict[str, Any]) -> list[str]:
    """Return what the reader of the file of ranges should know."""
    coverage = results["summary"]["coverage"]
    comments = [f"Ranges to train on, for the nominal model. They cover {coverage:.0%} of the held-out motion."]
    if any(row["param"] == "actuator_delay" for row in results["values"]):
        comments.append("In training, a delay is rounded up to a whole physics step.")
    if kept := [row["name"] for row in results["values"] if row["verdict"] == UNIDENTIFIABLE]:
        comments.append(f"The logs say nothing of these, so they keep their bounds: {json.dumps(kept)}")
    return comments + [
        f"These act only together. Their ranges hold one combination that fits, and not the others: {json.dumps(group)}"
        for group in results["groups"]
    ]


def checked_model_file(run: Run, replay: Replay, draws: Any, windows: Windows) -> str:
    """Return the fitted MJCF, with a warning if it does not move as the fitted values do."""
    text, windows = model_file(run.subject, replay.model_with(draws)), windows.moving.spread(8)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / MODEL).write_text(text, encoding="utf-8")
        written = Replay(Subject(path), (), run.threads).predict(windows)[0]
    entries, fitted = scores.scored_entries(windows)[0], replay.predict(windows, draws)[0]
    apart, error = (np.median(scores.rms((fitted - own)[..., entries], (1, 2))) for own in (written, windows.logged))
    if apart > max(error / 10, 1e-4):
        warn(ShiftWarning(f"An MJCF cannot hold all of these values, so {MODEL} is off. Use the model with {FITTED}."))
    return text
