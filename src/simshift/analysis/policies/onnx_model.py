"""Policies in ONNX files, run by ONNX Runtime on the CPU."""

import hashlib
import os
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from simshift.formats.document import read_bytes
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, import_extra, located

_TYPES = {"float": np.float32, "double": np.float64}
_TRIAL_BATCHES = (1, 2, 3, 7, 16, 61, 200)
# Matches the start of the entry that names a tensor's external data file. The group is the length of the file name,
# in one or two bytes.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


class OnnxPolicy:
    """A policy from an ONNX file.

    The first input is the observation. The first output is the action, which is clipped to the task's action space.
    Each entry of a dict observation goes to the input with the same name. All other inputs are recurrent state, which
    starts at 0.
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
        # Use one thread. The physics needs the cores, and the rounding of a sum must not depend on the number of cores.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            # Load by path if the file exists, because the weights may be in a separate file beside it.
            source = str(self._path) if self._path.is_file() else self._content
            self._session = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise ShiftError(f"not an ONNX model that ONNX Runtime loads ({error})") from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._inputs, self._outputs = (
            self._session.get_inputs(),
            [output.name for output in self._session.get_outputs()],
        )
        if not self._inputs:
            raise ShiftError("the model has no input; export it with the observation as its first input")
        last = [None, *self._inputs[0].shape][-1]
        self.observation_size = last if isinstance(last, int) else None
        self.batched = not isinstance([*self._inputs[0].shape, 0][0], int)
        # Whether each row of a batch gets exactly the action that it gets alone.
        self.ignores_batch_size = False
        if len(self._inputs) == 1 and len(shape := self._inputs[0].shape) == 2 and self.observation_size:
            with suppress(Exception):
                self._try_batches(runtime, options, shape[0] == 1)

    def _try_batches(self, runtime: Any, options: Any, is_fixed: bool) -> None:
        """Use batches freely if they change no bit of any action. Most graphs with a fixed batch of one allow that."""
        session, node = self._session, self._inputs[0]
        if is_fixed:
            graph = import_module("onnx").load_from_string(self._content)
            for value in (next(each for each in graph.graph.input if each.name == node.name), *graph.graph.output):
                value.type.tensor_type.shape.dim[0].dim_param = "batch"
            del graph.graph.value_info[:]
            session = runtime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])
        trials = np.random.default_rng(0).standard_normal((max(_TRIAL_BATCHES), node.shape[1])).astype(_type(node))
        alone = np.concatenate([self._session.run(self._outputs[:1], {node.name: row[None]})[0] for row in trials])
        batches = (session.run(self._outputs[:1], {node.name: trials[-size:]})[0] for size in _TRIAL_BATCHES)
        if all(np.array_equal(actions, alone[-size:]) for actions, size in zip(batches, _TRIAL_BATCHES, strict=True)):
            self._session, self._inputs = session, session.get_inputs()
            self.batched = self.ignores_batch_size = True

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("_path", "_content", "digest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def predict(self, observation: Any, state: Any = None, deterministic: bool = True) -> tuple[Any, Any]:
        """Return the action, and the next state if the model has any."""
        named = observation if isinstance(observation, dict) else {self._inputs[0].name: observation}
        observation_inputs = [node for node in self._inputs if node.name in named]
        if not observation_inputs:
            raise ShiftError(
                f"its inputs {[node.name for node in self._inputs]} match no observation key {list(named)}"
            )
        feed = {node.name: self._as_input(named[node.name], node) for node in observation_inputs}
        state_inputs, count = [node for node in self._inputs if node.name not in named], len(next(iter(feed.values())))
        for node in state_inputs if state is None else ():
            feed[node.name] = np.zeros([size if isinstance(size, int) else count for size in node.shape], _type(node))
        actions, *others = self._session.run(
            [self._outputs[0], *self._state_outputs(state_inputs)], feed | (state or {})
        )
        has_batch_of_one = feed[observation_inputs[0].name].ndim > np.ndim(named[observation_inputs[0].name])
        next_state = {node.name: value for node, value in zip(state_inputs, others, strict=True)}
        return actions[0] if has_batch_of_one else actions, next_state or None

    def _as_input(self, values: Any, node: Any) -> np.ndarray:
        array = np.asarray(values, _type(node))
        array = array[None] if array.ndim + 1 == len(node.shape) else array
        sizes = zip(node.shape, array.shape, strict=False)
        if array.ndim != len(node.shape) or any(
            isinstance(expected, int) and expected != size for expected, size in sizes
        ):
            given = np.shape(values)[self.batched :]
            raise ShiftError(f"its input {node.name!r} has shape {node.shape}, but the observation has {given}")
        return array

    def _state_outputs(self, state_inputs: list[Any]) -> list[str]:
        """Return the name of the output that feeds each state input.

        Inputs and outputs are matched by name, such as `h_in` and `h_out`. If that fails, the last outputs are used.
        """
        by_stem = {_stem(name): name for name in self._outputs[1:]}
        if all(_stem(node.name) in by_stem for node in state_inputs):
            return [by_stem[_stem(node.name)] for node in state_inputs]
        if len(state_inputs) >= len(self._outputs):
            raise ShiftError(
                f"no output feeds its inputs {[node.name for node in state_inputs]}; export it without them"
            )
        return self._outputs[-len(state_inputs) :]


def _external_files(content: bytes) -> list[str]:
    """Return the names of the files that hold a model's weights. ONNX Runtime reads them, but does not list them."""
    names = set()
    for match in _LOCATION.finditer(content):
        length = sum((byte & 0x7F) << (7 * position) for position, byte in enumerate(match[1]))
        names.add(os.fsdecode(content[match.end() : match.end() + length]))
    return sorted(names)


def _type(node: Any) -> Any:
    name = node.type.removeprefix("tensor(").removesuffix(")")
    return _TYPES.get(name, name)


def _stem(name: str) -> str:
    return re.sub(r"^(next|new|in|out)_|_(next|new|in|out|input|output)$", "", name.lower())
