"""A single environment's quick step, against the general one."""

import numpy as np
import pytest
from support import assert_same, shift

from simshift import make_robust


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("fault", ["nan", "inf", "speed", "position", "large position", "checkpoint"])
@pytest.mark.filterwarnings("ignore")
def test_results_and_clocks_are_the_same(fault, dtype):
    runs = []
    for is_quick in (True, False):
        env, steps = make_robust("Hopper-v5", [shift("uniform", "gravity")], 0), []
        env.reset()
        assert env._quick
        env._quick = env._quick if is_quick else None
        for step in range(40):
            action, data = np.full(3, 0.4, dtype), env.unwrapped.data
            if step == 3 and fault in ("nan", "inf"):
                action[1] = float(fault)
            elif step == 3 and fault == "checkpoint":
                env.load_state_dict(env.state_dict())
            elif step == 3:
                array, value = {"speed": (data.qvel, 2e10), "position": (data.qpos, np.nan)}.get(
                    fault, (data.qpos, 9e9)
                )
                array[1] = value
            steps.append(env.step(action))
            if any(steps[-1][2:4]):
                env.reset()
        assert steps[3][4].get("diverged", False) == (fault in ("nan", "speed", "position")) or fault == "inf"
        runs.append((steps, env.state_dict()))
    for ours, theirs in zip(runs[0][0], runs[1][0], strict=True):
        assert_same(ours, theirs, 0)
    assert runs[0][1] == runs[1][1]
