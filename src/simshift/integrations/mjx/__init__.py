"""Shifts on MJX, for MuJoCo Playground, for Brax and for your own JAX loop. This needs the extra `mjx`."""

from simshift.spec.errors import import_extra

import_extra("mujoco.mjx", "mjx")

from simshift.integrations.mjx.once import randomization_fn  # noqa: E402
from simshift.integrations.mjx.playground import wrap_env_fn  # noqa: E402
from simshift.integrations.mjx.randomizer import MjxRandomizer  # noqa: E402

__all__ = ["MjxRandomizer", "randomization_fn", "wrap_env_fn"]
