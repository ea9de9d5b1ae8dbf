"""The wrappers that `gymnasium.make` adds to every task."""

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

# These wrappers pass observations and actions on unchanged.
TRANSPARENT = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
