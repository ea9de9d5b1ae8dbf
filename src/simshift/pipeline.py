"""The names that `robustrllib.pipeline` exports."""

from simshift.envs.make import build_pipeline, make_robust

__all__ = ["build_pipeline", "make_robust"]
