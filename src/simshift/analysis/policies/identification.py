"""Identifies the format of a policy file from its content, without running any code from the file."""

import zipfile
from pathlib import Path
from typing import NamedTuple

from simshift.spec.errors import ShiftError

# The number of bytes of a file, or of the pickle inside it, that are searched for names that identify the format.
_SEARCHED_BYTES = 1 << 20
_EXPORT = "Export it to ONNX or TorchScript, or load it in a function of your own and give that as module:attribute"
_GIVE_ARCHIVE = "Give the .zip file that the model's save() writes"


class Format(NamedTuple):
    """A file format. `remedy` tells the user what to do if simshift cannot load this format."""

    name: str
    remedy: str = _EXPORT


SB3_ARCHIVE = Format("a Stable-Baselines3 archive")
NPZ_POLICY = Format("a simshift policy")
ONNX_MODEL = Format("an ONNX model")
TORCHSCRIPT = Format("a TorchScript module")
TORCH_PROGRAM = Format("a torch.export program")

_PICKLE = Format("a Python pickle")
_TORCH_FILE = Format("a PyTorch checkpoint from torch.save")
# A pickle has the format of the first entry whose byte strings all occur in the pickle.
_PICKLED = (
    ((b"VecNormalize",), Format("a file of VecNormalize statistics", "Give it with its model: model.zip+stats.pkl")),
    ((b"ReplayBuffer", b"buffer_size"), Format("a Stable-Baselines3 replay buffer", _GIVE_ARCHIVE)),
    ((b"mlp_extractor.",), Format("the weights of a Stable-Baselines3 policy alone", _GIVE_ARCHIVE)),
    ((b"stable_baselines3",), Format("a Stable-Baselines3 policy without its model", _GIVE_ARCHIVE)),
    ((b"a2c_network",), Format("an rl_games checkpoint")),
    ((b"actor_state_dict", b"iter", b"infos"), Format("an rsl_rl checkpoint")),
    ((b"model_state_dict", b"iter", b"infos"), Format("an rsl_rl checkpoint")),
    ((b"actor_logstd",), Format("a CleanRL checkpoint, from torch.save")),
    ((b"fc_mu.weight", b"action_scale"), Format("a CleanRL checkpoint, from torch.save")),
    ((b"brax.",), Format("a pickle of Brax parameters")),
)
_ZIP_MEMBERS = (
    ("constants.pkl", TORCHSCRIPT),
    ("archive_format", TORCH_PROGRAM),
    ("serialized_exported_program.json", TORCH_PROGRAM),
    ("parameter_list", Format("an archive of the original Stable-Baselines, for TensorFlow")),
    ("model.weights.h5", Format("a Keras model")),
)
# Each entry has the byte offset of a signature, the signature, and the format.
_SIGNATURES = (
    (0, b"\x89HDF", Format("an HDF5 file, such as a Keras model")),
    (0, b"\x93NUMPY", Format("a single NumPy array", "Build a simshift.policies.MlpPolicy from it, and save that")),
    (0, b"\x1f\x8b", Format("a gzip archive", "Unpack it, and give the policy's file")),
    (0, b"version https://git-lfs", Format("a Git LFS pointer", "Fetch the policy itself with 'git lfs pull'")),
    (4, b"TFL3", Format("a TensorFlow Lite model")),
    (8, b'{"', Format("a safetensors file")),
)
_SUFFIXES = {
    ".msgpack": Format("a Flax checkpoint"),
    ".cleanrl_model": Format("a CleanRL checkpoint"),
    ".pb": Format("a TensorFlow graph"),
    ".py": Format("a Python file", "Name the policy in it, as in file.py:attribute"),
}
_FOLDER_MEMBERS = (
    ("rllib_checkpoint.json", Format("an RLlib checkpoint")),
    ("saved_model.pb", Format("a TensorFlow SavedModel")),
    ("_CHECKPOINT_METADATA", Format("an Orbax checkpoint")),
    ("policy.pth", Format("an unpacked Stable-Baselines3 archive", _GIVE_ARCHIVE)),
)


def identify(path: Path) -> Format | None:
    """Return the format of a file or folder, or `None` if it is missing, damaged, or in an unknown format."""
    if path.is_dir():
        other = Format("a folder", "Give a file in it, or a pattern such as 'runs/*/model.zip'")
        return next((found for member, found in _FOLDER_MEMBERS if (path / member).exists()), other)
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_SEARCHED_BYTES)
        if head.startswith(b"PK"):
            return _identify_zip(path)
    # For a damaged archive, zipfile and zlib can raise almost any exception. The loader reports the damage later.
    except Exception:
        return None
    for position, signature, found in _SIGNATURES:
        if head.startswith(signature, position):
            return found
    if head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return _identify_pickle(head, _TORCH_FILE if b"torch._utils" in head else _PICKLE)
    # An ONNX model begins with its version number, in field 1 of a protocol buffer.
    is_onnx = head[:1] == b"\x08" and head[2:3] in (b"\x12", b"\x3a")
    return ONNX_MODEL if is_onnx else _SUFFIXES.get(path.suffix.lower())


def refuse(path: Path, found: Format) -> ShiftError:
    """Return the error for a file in a format that cannot be loaded."""
    return ShiftError(f"{path} is {found.name}, which simshift cannot load as a policy. {found.remedy}.")


def _identify_zip(path: Path) -> Format:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        by_name = {member.rpartition("/")[2]: member for member in members}
        for name, found in _ZIP_MEMBERS:
            if name in by_name:
                return found
        if "data" in members and ("policy.pth" in members or "_stable_baselines3_version" in members):
            return SB3_ARCHIVE
        if "data.pkl" in by_name:
            with archive.open(by_name["data.pkl"]) as file:
                return _identify_pickle(file.read(_SEARCHED_BYTES), _TORCH_FILE)
    if {"format.npy", "observation_mean.npy"} & set(members):
        return NPZ_POLICY
    if members and all(member.endswith(".npy") for member in members):
        return Format("a NumPy .npz archive of other arrays than a policy's", "Write it with MlpPolicy.save")
    return Format("a zip archive of other files", "Unpack it, and give the policy's file")


def _identify_pickle(content: bytes, default: Format) -> Format:
    return next((found for words, found in _PICKLED if all(word in content for word in words)), default)
