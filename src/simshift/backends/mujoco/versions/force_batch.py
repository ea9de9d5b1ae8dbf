"""A `Batch` that computes `cfrc_ext` in its own threads, without a whole `MjData` for each world.

MuJoCo fills that field only in `mj_rnePostConstraint`, which a batch does not call. The engine does call each plugin's
function `advance` at the end of a physics step, with the same arguments and one more, which C lets it ignore.
So a plugin that names MuJoCo's own function as its `advance` computes the forces, and it needs no compiler.
"""

import copy
import ctypes
from functools import cache
from importlib import import_module
from typing import Any

import mujoco

from simshift.backends.mujoco.versions.batches import IS_NATIVE, MODEL_FIELDS, Batch, CachingBatch

_NAME = b"simshift.contact_forces"
_HAS_NO_STATE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lambda model, instance: 0)
_FUNCTIONS = ("nstate", "nsensordata", "init", "destroy", "copy", "reset", "compute", "advance")


class _Plugin(ctypes.Structure):
    """The structure `mjpPlugin` of `mjplugin.h`. The functions after `advance` stay null, however many there are."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("nattribute", ctypes.c_int),
        ("attributes", ctypes.c_void_p),
        ("capabilityflags", ctypes.c_int),
        ("needstage", ctypes.c_int),
        *((name, ctypes.c_void_p) for name in _FUNCTIONS),
        ("later", ctypes.c_void_p * 32),
    )


@cache
def register_plugin() -> bool:
    """Make the plugin known to MuJoCo. Return whether that is possible here."""
    # A module's handle also finds the functions of the libraries that it links to, except on Windows.
    library = ctypes.CDLL(import_module("mujoco._functions").__file__)
    if not (IS_NATIVE and hasattr(library, "mjp_registerPlugin")):
        return False
    nstate, advance = (ctypes.cast(own, ctypes.c_void_p) for own in (_HAS_NO_STATE, library.mj_rnePostConstraint))
    library.mjp_registerPlugin(ctypes.byref(_Plugin(name=_NAME, nstate=nstate, advance=advance)))
    return True


def add_plugin(spec: mujoco.MjSpec) -> None:
    """Give a spec the registered plugin."""
    spec.activate_plugin(_NAME.decode())
    spec.add_plugin(name="contact forces", plugin_name=_NAME.decode(), active=True)


class ForceBatch(CachingBatch):
    """Steps a model with the plugin, and hands out models and states without it, which any process can load."""

    def __init__(self, model: mujoco.MjModel, with_plugin: mujoco.MjModel, count: int, threads: int) -> None:
        super().__init__(with_plugin, count, threads)
        self.model, self._scratch, self._plain = model, copy.copy(with_plugin), Batch(model, 1, 1)

    def get_model(self, sim: int, model: Any = None) -> mujoco.MjModel:
        statistics = super().get_model(sim, self._scratch).stat
        for field in MODEL_FIELDS:
            if (values := self.expanded(field)) is not None:
                self._plain.expand(field)[0] = values[sim]
        model = self._plain.get_model(0, model)
        for name in ("meaninertia", "meanmass", "meansize", "extent", "center"):
            setattr(model.stat, name, getattr(statistics, name))
        return model

    def get_data(self, sim: int, data: Any = None) -> mujoco.MjData:
        self._plain.state[0], self._plain.warning[0] = self.state[sim], self.warning[sim]
        return self._plain.get_data(0, data)
