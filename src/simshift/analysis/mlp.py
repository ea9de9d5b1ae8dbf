"""A small neural policy that needs only NumPy, and its `.npz` file."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from simshift.formats.document import FilePath, check_format, read_bytes
from simshift.formats.files import write_atomically
from simshift.spec.capacity import MOST_POLICY_BYTES, check_count
from simshift.spec.errors import ShiftError, import_extra, located

FORMAT = 1
_PLAIN_KEYS = ("observation_mean", "observation_std", "observation_clip", "action_low", "action_high")


@dataclass(frozen=True, eq=False)
class MlpPolicy:
    """Normalises and clips the observation, applies layers with tanh between them, and clips the action.

    Attributes:
        weights: One (inputs, outputs) matrix for each layer.
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    observation_mean: np.ndarray
    observation_std: np.ndarray
    observation_clip: float
    action_low: np.ndarray
    action_high: np.ndarray

    batched: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not self.weights or len(self.weights) != len(self.biases):
            raise ShiftError("a network needs at least one layer, and a bias for each weight matrix")
        arrays = self._arrays()
        for key, array in arrays.items():
            numeric = array.dtype.kind in "fiu"
            if not numeric or (np.isnan(array) if key in _PLAIN_KEYS[2:] else ~np.isfinite(array)).any():
                raise ShiftError(f"{key!r} must hold finite numbers")
        sizes = [self.observation_mean.size, *(bias.size for bias in self.biases)]
        shapes = dict(zip(_PLAIN_KEYS, [(sizes[0],), (sizes[0],), (), (sizes[-1],), (sizes[-1],)], strict=True))
        for layer in range(len(self.weights)):
            shapes |= {
                f"weight_{layer}": (sizes[layer], sizes[layer + 1]),
                f"bias_{layer}": (sizes[layer + 1],),
            }
        for key, shape in shapes.items():
            if arrays[key].shape != shape:
                raise ShiftError(f"{key!r} has shape {arrays[key].shape}, but the other arrays need {shape}")
        if (self.observation_std <= 0).any():
            raise ShiftError("'observation_std' must be above 0")

    def __call__(self, observations: ArrayLike) -> np.ndarray:
        """Return the action for one observation, or for each of a batch."""
        observations = np.asarray(observations)
        if observations.shape[-1:] != self.observation_mean.shape:
            raise ShiftError(
                f"the policy takes {self.observation_mean.size} numbers, "
                f"but the observation has shape {observations.shape[-1:]}"
            )
        x = ((observations - self.observation_mean) / self.observation_std).clip(
            -self.observation_clip, self.observation_clip
        )
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            # `einsum` avoids BLAS, whose rounding would make an episode depend on the batch size.
            x = np.einsum("...i,io->...o", np.tanh(x) if layer else x, weight) + bias
        return x.clip(self.action_low, self.action_high)

    @property
    def actor(self) -> Any:
        """The same function on Torch tensors, for adversarial observation shifts. Needs the extra `torch`."""
        torch = import_extra("torch", "torch")
        arrays = {key: torch.as_tensor(array, dtype=torch.float64) for key, array in self._arrays().items()}

        def act(observations: Any) -> Any:
            x = (observations.double() - arrays["observation_mean"]) / arrays["observation_std"]
            x = x.clamp(-arrays["observation_clip"], arrays["observation_clip"])
            for layer in range(len(self.weights)):
                x = (x.tanh() if layer else x) @ arrays[f"weight_{layer}"] + arrays[f"bias_{layer}"]
            return x.clamp(arrays["action_low"], arrays["action_high"])

        vars(act)["batched"] = True
        return act

    @property
    def digest(self) -> str:
        """A hash of the network."""
        parts = (key.encode() + array.astype("<f8").tobytes() for key, array in self._arrays().items())
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {key: np.asarray(getattr(self, key)) for key in _PLAIN_KEYS}
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            arrays |= {f"weight_{layer}": weight, f"bias_{layer}": bias}
        return arrays

    def save(self, path: FilePath) -> None:
        """Write the policy as an `.npz` file."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, format=FORMAT, **self._arrays())
        write_atomically({Path(path): buffer.getvalue()})

    @classmethod
    def load(cls, path: FilePath) -> "MlpPolicy":
        """Read an `.npz` file. This never runs code from the file."""
        with located(str(path)):
            try:
                with np.lib.npyio.NpzFile(io.BytesIO(read_bytes(Path(path), MOST_POLICY_BYTES))) as archive:
                    unpacked = sum(entry.file_size for entry in archive.zip.infolist()) if archive.zip else 0
                    check_count("unpacked bytes", unpacked, MOST_POLICY_BYTES)
                    arrays = {key: np.asarray(archive[key]) for key in archive.files}
            except ShiftError:
                raise
            # A damaged archive can make the readers of zip, zlib and NumPy raise nearly anything.
            except Exception:
                raise ShiftError("not an .npz archive of plain numbers; write it with MlpPolicy.save") from None
            try:
                check_format(arrays["format"], FORMAT)
                layers = range(sum(key.startswith("weight_") for key in arrays))
                others: dict[str, Any] = {key: arrays[key][()] for key in _PLAIN_KEYS}
                return cls(
                    [arrays[f"weight_{layer}"] for layer in layers],
                    [arrays[f"bias_{layer}"] for layer in layers],
                    **others,
                )
            except KeyError as error:
                raise ShiftError(f"the array {error} is missing; write the file with MlpPolicy.save") from None
