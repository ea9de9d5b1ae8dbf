"""The names that `robustrllib.config` exports."""

from simshift.compat.robustrllib import RobustConfig, load_config

__all__ = ["RobustConfig", "load_config"]
