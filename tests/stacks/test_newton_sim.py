"""A short run of Newton's `SolverMuJoCo`, for the environment that has the MuJoCo Warp which `newton[sim]` pins."""

import numpy as np
import pytest
from newton_scene import MUJOCO, Sim, edited, robot
from support import shift

from simshift import Randomizer

pytestmark = pytest.mark.filterwarnings("ignore:.*(mean friction|version mismatch).*")


@pytest.mark.parametrize("case", [("body_mass_inertia", "lower", 2.0), ("geom_size", "ball_shape", 0.105)], ids=str)
def test_a_redrawn_world_moves_as_one_built_afresh(case):
    param, index, value = case
    shifts = [shift("set", param, index=index, value=value)]
    sim = Sim(MUJOCO, shifts=shifts)
    Randomizer(sim.solver, shifts).resample([1], state=sim.state)
    poses = sim.rollout()
    np.testing.assert_allclose(poses, Sim(MUJOCO, [robot(), edited(*case)]).rollout(), atol=1e-5)
    assert np.abs(poses - Sim(MUJOCO).rollout()).max() > 1e-4
