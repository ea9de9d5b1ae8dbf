"""Shifts as events of an mjlab task, and robot cards for the policies that mjlab exports. This needs mjlab."""

from simshift.spec.errors import import_extra

import_extra("mjlab", "mjlab")

from simshift.integrations.mjlab.cards import write_card  # noqa: E402
from simshift.integrations.mjlab.events import add_shifts, randomizer_of  # noqa: E402

__all__ = ["add_shifts", "randomizer_of", "write_card"]
