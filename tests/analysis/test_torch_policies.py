"""Policies that come from Torch, against a plain loop over the module itself."""

import copy

import gymnasium
import numpy as np
import pytest

import simshift
from simshift import ShiftError
from simshift.policies import load_policy

torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Recurrent(torch.nn.Module):
    """Keeps the state of its LSTM inside itself, for a batch of one."""

    def __init__(self):
        super().__init__()
        self.head, self.memory = torch.nn.Linear(8, 3), torch.nn.LSTMCell(11, 8)
        self.register_buffer("hidden", torch.zeros(1, 8))
        self.register_buffer("cell", torch.zeros(1, 8))

    def forward(self, observation):
        hidden, cell = self.memory(observation, (self.hidden, self.cell))
        self.hidden.copy_(hidden)
        self.cell.copy_(cell)
        return torch.tanh(self.head(hidden))


def plain_return(module, seed):
    env, module = gymnasium.make("Hopper-v5", max_episode_steps=30), copy.deepcopy(module)
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        with torch.no_grad():
            action = module(torch.tensor(observation, dtype=torch.float32)[None])[0].numpy()
        observation, reward, *ends, _ = env.step(action)
        total, is_over = total + reward, any(ends)
    return total


def returns_of(policy):
    card = {"env_id": "Hopper-v5", "max_episode_steps": 30}
    results = simshift.evaluate(card, {"it": policy}, [{"name": "nominal"}], episodes=3, seed=0)
    return results["policies"]["it"]["conditions"]["nominal"]["returns"]


@pytest.mark.parametrize("form", ["script", "export", "module"])
@pytest.mark.parametrize("has_memory", [False, True])
def test_each_episode_has_the_returns_of_a_fresh_module(form, has_memory, tmp_path):
    torch.manual_seed(0)
    module = Recurrent() if has_memory else torch.nn.Sequential(torch.nn.Linear(11, 3), torch.nn.Tanh())
    expected, policy = [plain_return(module.requires_grad_(False), seed) for seed in range(3)], tmp_path / "policy.pt2"
    if form == "script":
        torch.jit.script(module).save(policy := tmp_path / "policy.pt")
    elif form == "export":
        torch.export.save(torch.export.export(module, (torch.zeros(1, 11),)), policy)
    np.testing.assert_allclose(returns_of(module if form == "module" else policy), expected, rtol=1e-4)
    if form != "module":
        assert load_policy(policy).observation_size == 11


def test_a_wrong_length_and_a_damaged_file(tmp_path):
    torch.jit.script(torch.nn.Linear(5, 3)).save(path := tmp_path / "policy.pt")
    with pytest.raises(ShiftError, match=r"refuses an observation of shape \(11,\).*5x3"):
        returns_of(path)
    path.write_bytes(path.read_bytes().replace(b"data.pkl", b"date.pkl"))
    with pytest.raises(ShiftError, match="cannot load it"):
        load_policy(path)
