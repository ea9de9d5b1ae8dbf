"""Train with Stable-Baselines3 on simshift's vector environments. Needs the extra `sb3`."""

from simshift.spec.errors import import_extra

import_extra("stable_baselines3", "sb3")

from simshift.integrations.sb3 import Bridge, export_policy  # noqa: E402

__all__ = ["Bridge", "export_policy"]
