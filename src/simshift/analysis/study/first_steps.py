"""Finds a policy that falls at once on the nominal robot of a card, which usually means that the card is wrong."""

from simshift.analysis.policies.isolation import IsolatedPolicy
from simshift.analysis.study.batches import Job
from simshift.analysis.study.condition_runner import ConditionRunner
from simshift.spec.errors import listing
from simshift.tasks.robot.task import RobotTask

_SECONDS, _EPISODES = 2.0, 3


def first_steps(task: RobotTask) -> int:
    """Return the number of steps within which a fall counts as immediate."""
    return max(1, round(min(_SECONDS, task.card.duration) / task.card.control_dt))


def explain_fall(task: RobotTask, runner: ConditionRunner, policy: IsolatedPolicy, seed: int) -> str | None:
    """Play a few episodes. Return the likely causes if the policy falls in all of them, or else `None`.

    The runner's episodes must end after `first_steps(task)`.
    """
    card = task.card
    episodes = list(runner.play(policy, [Job("nominal", seed + episode, {}) for episode in range(_EPISODES)]))
    if not all(episode.terminated for episode in episodes):
        return None
    joints = [task.model.joint(joint).name for joint in task.template.joints]
    pose = "the start pose" if card.action.offset is None else "the card's own"
    return (
        f"falls within {max(episode.length for episode in episodes) * card.control_dt:.2g} s on the nominal robot, "
        "so the card probably differs from the policy's training. Compare these:\n"
        f"  - The joint order ('joints' under 'action'). The card has {listing(joints)}.\n"
        f"  - The order and the scales of the observation. The card has {listing(list(task.observation_parts))}.\n"
        f"  - The action's scale ({card.action.scale}) and its offset ({pose}).\n"
        f"  - The gains, and control_dt ({card.control_dt:g} s)."
    )
