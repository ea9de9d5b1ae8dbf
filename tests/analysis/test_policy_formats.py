"""A policy file is loaded by its content, or refused with the name of its format."""

import pickle
import shutil

import numpy as np
import pytest
from support import ROOT

from simshift import ShiftError
from simshift.policies import load_policy

# The name of a file must not decide which error it gets.
SUFFIXES = ["", ".pt", ".pkl", ".zip", ".npz", ".onnx"]


def assert_named(path, message):
    for suffix in SUFFIXES:
        with pytest.raises(ShiftError, match=f"is {message}.*cannot load as a policy"):
            load_policy(shutil.copy(path, path.with_name(f"copy{suffix}")))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_files_of_torch(tmp_path):
    torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
    network, path = torch.nn.Linear(3, 2), tmp_path / "file"
    weights = network.state_dict()
    for content, message in [
        (weights, "a PyTorch checkpoint"),
        (network, "a PyTorch checkpoint"),
        ({"model_state_dict": weights, "optimizer_state_dict": {}, "iter": 9, "infos": None}, "an rsl_rl checkpoint"),
        ({"actor_logstd": torch.zeros(1, 2), "actor_mean.0.weight": network.weight}, "a CleanRL checkpoint"),
        ({"model": {"a2c_network.mu.weight": network.weight}}, "an rl_games checkpoint"),
    ]:
        for zipped in (True, False):
            torch.save(content, path, _use_new_zipfile_serialization=zipped)
            assert_named(path, message)


def test_the_other_files_of_stable_baselines3(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3", reason="needs the extra 'sb3'")
    model, path = sb3.PPO("MlpPolicy", "Pendulum-v1", device="cpu"), tmp_path / "file"
    model.policy.save(path)
    assert_named(path, "the weights of a Stable-Baselines3 policy")
    sb3.common.vec_env.VecNormalize(model.get_env()).save(path)
    assert_named(path, "a file of VecNormalize statistics")
    model.save(tmp_path / "model")
    with pytest.raises(ShiftError, match="Did you mean '.*model.zip'"):
        load_policy(tmp_path / "model")
    assert load_policy(tmp_path / "model.zip").digest == load_policy((tmp_path / "model.zip").rename(path)).digest


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_pickles_arrays_pointers_and_folders(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(pickle.dumps(Trap()))
    assert_named(path, "a Python pickle")
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_named(path, "a Git LFS pointer")
    np.save(tmp_path / "one.npy", np.eye(2))
    assert_named(tmp_path / "one.npy", "a single NumPy array")
    np.savez(tmp_path / "other.npz", weights=np.eye(2))
    assert_named(tmp_path / "other.npz", "a NumPy .npz archive of other arrays")
    with pytest.raises(ShiftError, match="is a folder.*Give a file in it"):
        load_policy(tmp_path)
    path.write_text("anything else")
    with pytest.raises(ShiftError, match="no format of policies"):
        load_policy(path)


@pytest.mark.parametrize("name", ["policy.npz", "policy.onnx"])
def test_a_misnamed_file_loads(tmp_path, name):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime", reason="needs the extra 'onnx'")
    original = ROOT / "tests" / "released" / name
    for suffix in SUFFIXES:
        assert load_policy(shutil.copy(original, tmp_path / f"copy{suffix}")).digest == load_policy(original).digest


def test_the_digest_of_an_onnx_model_follows_its_external_weights(tmp_path):
    onnx = pytest.importorskip("onnx", reason="needs the extra 'test-all'")
    model, path = onnx.load(ROOT / "tests" / "released" / "policy.onnx"), tmp_path / "policy.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    before = load_policy(path).digest
    np.zeros_like(np.fromfile(tmp_path / "weights.bin", np.uint8)).tofile(tmp_path / "weights.bin")
    assert load_policy(path).digest != before
