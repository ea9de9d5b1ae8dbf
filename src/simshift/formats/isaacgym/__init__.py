"""Reads IsaacGymEnvs' task files, and files that have only their `randomization_params` block."""

from simshift.formats.isaacgym.hydra import merged
from simshift.formats.isaacgym.rules import Noise, Rule
from simshift.formats.isaacgym.task import Actors, parse

__all__ = ["Actors", "Noise", "Rule", "merged", "parse"]
