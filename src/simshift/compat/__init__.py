"""Other projects' functions and classes, as thin calls into simshift."""

from simshift.envs.foreign import as_gymnasium, mend_gymnasium_robotics

__all__ = ["as_gymnasium", "mend_gymnasium_robotics"]
