"""Policies that were exported from Torch, as TorchScript or with `torch.export`."""

import copy
import hashlib
import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from simshift.formats.document import read_bytes
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, import_extra, located

# The exporters of legged_gym and of rsl_rl name the method that clears a module's memory in these ways.
_CLEARING_METHODS = ("reset_memory", "reset")


class TorchPolicy:
    """A module from an observation to an action, which is clipped to the task's action space.

    A module may keep its memory inside itself, for a batch of one. So each episode is played by its own copy.
    """

    clipped = True
    # The packages whose versions may change its actions.
    libraries = ("torch",)

    def __init__(self, path: Path, is_script: bool) -> None:
        with located(str(path)):
            self._content, self._is_script = read_bytes(path, MOST_POLICY_BYTES), is_script
            self.digest = hashlib.sha256(self._content).hexdigest()
            self._open()

    def _open(self) -> None:
        torch, file = import_extra("torch", "torch"), io.BytesIO(self._content)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._module = (
                    torch.jit.load(file, "cpu").eval() if self._is_script else torch.export.load(file).module()
                )
        except Exception as error:
            raise ShiftError(f"Torch {torch.__version__} cannot load it ({error}); export it again") from None
        # Whether the module takes a batch of one observation. The first call finds out.
        self._takes_batch: bool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("_content", "_is_script", "digest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    @property
    def observation_size(self) -> int | None:
        """The length of observation that the module accepts, if exactly one width of its weights fits."""
        torch, sizes = import_extra("torch", "torch"), []
        for size in {tensor.shape[-1] for tensor in self._module.state_dict().values() if tensor.ndim}:
            with suppress(ShiftError), torch.no_grad():
                self._accepts_batch(torch.zeros(size))
                sizes.append(size)
        return sizes[0] if len(sizes) == 1 else None

    def _for_episode(self) -> Any:
        # An exported program can keep memory only in buffers.
        if not (self._is_script or any(True for _ in self._module.buffers())):
            return self._module
        with warnings.catch_warnings(action="ignore"):
            module = copy.deepcopy(self._module)
        for own, shared in zip(module.parameters(), self._module.parameters(), strict=True):
            own.data = shared.data
        for name in _CLEARING_METHODS:
            method: Any = getattr(module, name, None)
            if hasattr(method, "schema") and all(each.has_default_value() for each in method.schema.arguments[1:]):
                method()
        return module

    def predict(self, observation: Any, state: Any = None, deterministic: bool = True) -> tuple[np.ndarray, Any]:
        """Return the action for one observation, and the episode's module as its state."""
        torch = import_extra("torch", "torch")
        # The optimizer of TorchScript would change the rounding after the first few calls.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            values = torch.tensor(observation, dtype=torch.float32)
            if self._takes_batch is None:
                self._takes_batch = self._accepts_batch(values)
            module = self._for_episode() if state is None else state
            output = module(values[None] if self._takes_batch else values)
        action = (output[0] if isinstance(output, tuple | list) else output).numpy()
        return action[0] if self._takes_batch and action.ndim > 1 else action, module

    def _accepts_batch(self, values: Any) -> bool:
        errors = []
        for given in (values[None], values):
            try:
                self._for_episode()(given)
                return given is not values
            except Exception as error:
                errors.append(str(error).strip().splitlines()[-1])
        raise ShiftError(f"it refuses an observation of shape {tuple(values.shape)}: {errors[0]}")
