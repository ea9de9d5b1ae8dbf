"""Every target's modes, with the class that checks each mode's `params`."""

from simshift.spec import params as sim
from simshift.spec import signal_params as signal

_PARAMETER_MODES: dict[str, type[sim.Params]] = {
    "scale": sim.Scale,
    "set": sim.Set,
    "translate": sim.Translate,
    **sim.DRAWN_MODES,
}

PARAMS: dict[str, dict[str, type[sim.Params]]] = {
    "observation": {
        "gauss": signal.ObservationGauss,
        "uniform": signal.ObservationUniform,
        "shift": signal.ObservationOffset,
        "relative": signal.Relative,
        "bias": signal.Bias,
        "adversarial": signal.Attack,
        "dropout": signal.Dropout,
        "quantize": signal.ObservationQuantize,
    },
    "action": {
        "gauss": signal.ActionGauss,
        "uniform": signal.ActionUniform,
        "shift": signal.ActionOffset,
        "oppose": signal.Oppose,
        "rotate": signal.Rotate,
        "oppose_goal": signal.OpposeGoal,
        "adversarial": signal.ActionAdversary,
        "quantize": signal.ActionQuantize,
    },
    "reward": {
        "gauss": signal.Gauss,
        "uniform": signal.Uniform,
        "shift": signal.Offset,
        "delay": signal.RewardDelay,
    },
    "cost": {"gauss": signal.CostGauss, "uniform": signal.CostUniform, "shift": signal.CostOffset},
    "dynamics": {**_PARAMETER_MODES, "push": sim.Push, "kick": sim.Kick},
    "transition": {"gauss": sim.StateNoise},
    "latency": {
        "fixed": signal.FixedDelay,
        "buffer": signal.Buffer,
        "substep": sim.Substep,
        "interp": signal.Interp,
        "delay": signal.RewardDelay,
    },
    "appearance": {"hue": sim.Hue, "tint": sim.Tint, "swap": sim.Swap, **_PARAMETER_MODES},
}
TARGETS = tuple(PARAMS)
MODES = tuple(dict.fromkeys(mode for modes in PARAMS.values() for mode in modes))
