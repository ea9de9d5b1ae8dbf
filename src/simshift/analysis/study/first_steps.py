"""Finds a policy that falls at once on the nominal robot of a card, which usually means that the card is wrong."""

from collections.abc import Callable
from contextlib import closing

from simshift.analysis.policies.isolation import IsolatedPolicy
from simshift.analysis.study.batches import Job
from simshift.analysis.study.condition_runner import ConditionRunner
from simshift.spec.errors import listing, silenced
from simshift.tasks.robot.task import RobotTask

_SECONDS, _EPISODES = 2.0, 3


class FirstSteps:
    """Plays the first seconds of a few nominal episodes. `new_runner` takes arguments for the task."""

    def __init__(self, new_runner: Callable[..., ConditionRunner], seed: int) -> None:
        with silenced(), closing(new_runner().unshifted()) as env:
            task = getattr(env.unwrapped, "task", None)
        self._task = task if isinstance(task, RobotTask) and task.template.base is not None else None
        self._new_runner, self._seed = new_runner, seed

    def explain_fall(self, policy: IsolatedPolicy) -> str | None:
        """Return the likely causes if the policy falls in every episode, or else `None`."""
        if (task := self._task) is None:
            return None
        card, model = task.card, task.model
        steps = max(1, round(min(_SECONDS, card.duration) / card.control_dt))
        runner = self._new_runner(max_episode_steps=steps).dry_run()
        episodes = list(runner.play(policy, [Job("nominal", self._seed + episode, {}) for episode in range(_EPISODES)]))
        if not all(episode.terminated for episode in episodes):
            return None
        joints = [model.joint(joint).name for joint in task.template.joints]
        pose = "the start pose" if card.action.offset is None else "the card's own"
        return (
            f"falls within {max(episode.length for episode in episodes) * card.control_dt:.2g} s on the nominal robot, "
            "so the card probably differs from the policy's training. Compare these:\n"
            f"  - The joint order ('joints' under 'action'). The card has {listing(joints)}.\n"
            f"  - The order and the scales of the observation. The card has {listing(list(task.observation_parts))}.\n"
            f"  - The action's scale ({card.action.scale}) and its offset ({pose}).\n"
            f"  - The gains, and control_dt ({card.control_dt:g} s)."
        )
