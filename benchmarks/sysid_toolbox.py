"""Fits a set of logs with MuJoCo's sysid toolbox, on the same windows and within the same bounds as simshift.

The toolbox gets its default optimizer and residual, a start just off the bounds, as it advises, and at most 15
iterations. It does not fit the delay.
"""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import sysid
from plain_scorer import PlainLog
from ruamel.yaml import YAML

# For each parameter: the list of a spec that has it, its attribute, and its place in that attribute.
PLACES = {
    "body_mass_inertia": ("bodies", "mass", ()),
    "body_com": ("bodies", "ipos", None),
    "dof_armature": ("joints", "armature", ()),
    "dof_damping": ("joints", "damping", 0),
    "dof_frictionloss": ("joints", "frictionloss", ()),
    "actuator_gear": ("actuators", "gear", 0),
    "actuator_kp": ("actuators", "gainprm", 0),
    "actuator_kd": ("actuators", "biasprm", 2),
    "actuator_force_limit": ("actuators", "forcerange", 1),
}


def _read(element: Any, keys: dict[str, Any]) -> tuple[float, Any]:
    _, attribute, place = PLACES[keys["param"]]
    place = "xyz".index(keys["component"]) if place is None else place
    return np.asarray(getattr(element, attribute))[place].item(), place


def _write(keys: dict[str, Any], rows: list[int], nominal: Callable[[], Any], spec: Any, parameter: Any) -> None:
    """Set the values from those of `nominal`, because the toolbox edits one spec again and again.

    `nominal` is a function because the toolbox copies its parameters deeply, which a spec does not allow.
    """
    (kind, attribute, _), param, draw = PLACES[keys["param"]], keys["param"], parameter.value.item()
    for element, original in ((getattr(spec, kind)[row], getattr(nominal(), kind)[row]) for row in rows):
        old, place = _read(original, keys)
        new = {"scale": old * draw, "add": old + draw, "set": draw}[keys["operation"]]
        if place == ():
            setattr(element, attribute, new)
        else:
            getattr(element, attribute)[place] = -new if param == "actuator_kd" and keys["operation"] == "set" else new
        if param == "body_mass_inertia":
            element.inertia, element.fullinertia = original.inertia * draw, original.fullinertia * draw
        elif param == "actuator_kp":
            element.biasprm[1] = -new
        elif param == "actuator_force_limit":
            element.forcerange[0] = -new


def _parameters(spec: mujoco.MjSpec, vary: Path) -> Iterator[Any]:
    for shift in YAML(typ="safe").load(vary)["shifts"]:
        if (keys := shift["params"])["param"] in PLACES:
            elements, patterns = getattr(spec, PLACES[keys["param"]][0]), np.ravel(keys["index"]).tolist()
            rows = [
                at
                for at, own in enumerate(elements)
                if any(one == "all" or fnmatchcase(own.name, one) for one in patterns)
            ]
            for own in [[row] for row in rows] if keys.get("per_entity") else [rows]:
                nominal = {"scale": 1, "add": 0, "set": abs(_read(elements[own[0]], keys)[0])}[keys["operation"]]
                ends = keys["low"], keys["high"]
                yield sysid.Parameter(
                    f"{shift['name']} {own[0]}",
                    np.clip(nominal, *ends),
                    *ends,
                    modifier=partial(_write, keys, own, lambda: spec),
                )


def fitted_model(folder: Path, horizon: float, most_windows: int) -> mujoco.MjModel:
    """Return the model with the toolbox's values."""
    spec, parameters = mujoco.MjSpec.from_file(str(folder / "model.xml")), sysid.ParameterDict()
    for joint in spec.joints:
        spec.add_sensor(
            name=joint.name,
            type=mujoco.mjtSensor.mjSENS_JOINTPOS,
            objtype=mujoco.mjtObj.mjOBJ_JOINT,
            objname=joint.name,
        )
    model = spec.compile()
    for parameter in _parameters(spec.copy(), folder / "vary.yaml"):
        parameters.add(parameter)
    logs = [PlainLog(path, model) for path in sorted((folder / "train").iterdir())]
    windows = [(log, rows) for log in logs for rows in log.windows(horizon)]
    starts, controls, readings = [], [], []
    edges = model.opt.timestep * np.arange(round(horizon / model.opt.timestep) + 2)
    for log, rows in (windows[at] for at in np.unique(np.linspace(0, len(windows) - 1, most_windows).astype(int))):
        times = log.times[rows]
        starts.append(sysid.create_initial_state(model, log.qpos[rows.start], log.qvel[rows.start]))
        controls.append(sysid.TimeSeries(edges[:-1], log.controls(times[0] + edges, np.zeros(model.nu))))
        readings.append(sysid.TimeSeries.from_names(times - times[0], log.qpos[rows], model))
    sequences = sysid.ModelSequences("robot", spec, [str(at) for at in range(len(starts))], starts, controls, readings)
    residual = sysid.build_residual_fn(models_sequences=[sequences], n_threads=1)
    return sysid.apply_param_modifiers(
        sysid.optimize(parameters.move_off_bounds(), residual, verbose=False, max_iters=15)[0], spec
    )
