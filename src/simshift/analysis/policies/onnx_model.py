"""Policies in ONNX files, run by ONNX Runtime on the CPU."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from simshift.formats.document import read_bytes
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, import_extra, located

_TYPES = {"float": np.float32, "double": np.float64}
# The entry that names the file with a tensor's data, up to the one or two bytes that hold the name's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


class OnnxPolicy:
    """The first input is the observation, and the first output the action, which is clipped to the task's box.

    A dict's entries go to the inputs of their names. Any further inputs are recurrent state, which starts at 0.
    """

    clipped = True
    # The packages whose versions may change its actions.
    libraries = ("onnxruntime",)

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()
        with located(str(path)):
            self._content = read_bytes(path, MOST_POLICY_BYTES)
            self._open()
            digest = hashlib.sha256(self._content)
            for name in _external_files(self._content):
                if os.path.isfile(weights := self._path.parent / name):
                    digest.update(read_bytes(weights, MOST_POLICY_BYTES))
            self.digest = digest.hexdigest()

    def _open(self) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        # The physics has the cores, and a sum must not depend on their number.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            # By path where there is one, since weights may lie in a file beside it.
            source = str(self._path) if self._path.is_file() else self._content
            self._session = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise ShiftError(f"not an ONNX model that ONNX Runtime loads ({error})") from None
        self._inputs, self._outputs = self._session.get_inputs(), [own.name for own in self._session.get_outputs()]
        if not self._inputs:
            raise ShiftError("the model has no input; export it with the observation as its first")
        self.batched = not isinstance([*self._inputs[0].shape, 0][0], int)

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("_path", "_content", "digest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def predict(self, observation: Any, state: Any = None, deterministic: bool = True) -> tuple[Any, Any]:
        """Return the action, and the next state if the model has any."""
        named = observation if isinstance(observation, dict) else {self._inputs[0].name: observation}
        seen = [own for own in self._inputs if own.name in named]
        if not seen:
            raise ShiftError(f"its inputs {[own.name for own in self._inputs]} are none of the keys {list(named)}")
        feed = {own.name: self._fitted(named[own.name], own) for own in seen}
        memory, count = [own for own in self._inputs if own.name not in named], len(next(iter(feed.values())))
        for own in memory if state is None else ():
            feed[own.name] = np.zeros([size if isinstance(size, int) else count for size in own.shape], _type(own))
        actions, *others = self._session.run([self._outputs[0], *self._successors(memory)], feed | (state or {}))
        has_batch_of_one = feed[seen[0].name].ndim > np.ndim(named[seen[0].name])
        following = {own.name: value for own, value in zip(memory, others, strict=True)}
        return actions[0] if has_batch_of_one else actions, following or None

    def _fitted(self, values: Any, own: Any) -> np.ndarray:
        array = np.asarray(values, _type(own))
        array = array[None] if array.ndim + 1 == len(own.shape) else array
        sizes = zip(own.shape, array.shape, strict=False)
        if array.ndim != len(own.shape) or any(isinstance(due, int) and due != size for due, size in sizes):
            given = np.shape(values)[self.batched :]
            raise ShiftError(f"its input {own.name!r} has shape {own.shape}, but the observation has {given}")
        return array

    def _successors(self, memory: list[Any]) -> list[str]:
        """Return the output that feeds each input of the state: by name, as `h_in` and `h_out`, or else the last."""
        by_stem = {_stem(name): name for name in self._outputs[1:]}
        if all(_stem(own.name) in by_stem for own in memory):
            return [by_stem[_stem(own.name)] for own in memory]
        if len(memory) >= len(self._outputs):
            raise ShiftError(f"no output feeds its inputs {[own.name for own in memory]}; export it without them")
        return self._outputs[-len(memory) :]


def _external_files(content: bytes) -> list[str]:
    """Return the names of the files that hold a model's weights. ONNX Runtime reads them, but does not list them."""
    names = set()
    for match in _LOCATION.finditer(content):
        length = sum((byte & 0x7F) << (7 * position) for position, byte in enumerate(match[1]))
        names.add(os.fsdecode(content[match.end() : match.end() + length]))
    return sorted(names)


def _type(own: Any) -> Any:
    name = own.type.removeprefix("tensor(").removesuffix(")")
    return _TYPES.get(name, name)


def _stem(name: str) -> str:
    return re.sub(r"^(next|new|in|out)_|_(next|new|in|out|input|output)$", "", name.lower())
