"""IsaacGymEnvs' task files, or their bare `randomization_params`."""

from simshift.formats.isaacgym.hydra import merged
from simshift.formats.isaacgym.rules import Noise, Rule
from simshift.formats.isaacgym.task import Actors, parse

__all__ = ["Actors", "Noise", "Rule", "merged", "parse"]
