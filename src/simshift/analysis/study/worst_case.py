"""`worst_case`: uses CMA-ES to find the combination of parameters under which a policy does worst."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from cmaes import CMA

from simshift.analysis.policies.sources import BUNDLED_TASK
from simshift.analysis.statistics import confidence_interval, paired_difference
from simshift.analysis.study.ranges import Ranges, ranges_for
from simshift.analysis.study.study import Options, Study
from simshift.core.arrays import Floats
from simshift.formats.document import FilePath
from simshift.formats.grid import FIRST_SEED, Condition
from simshift.spec.capacity import MOST_CONDITIONS, check_count
from simshift.spec.validation import check_whole

_POPULATION = 12
# The optimizer may leave a range by this share of its width, and its proposals are clipped to the range.
# This helps it to reach the ends of the range, where worst cases often lie.
_OVERSHOOT = 0.25


def worst_case(
    task: Any = BUNDLED_TASK,
    policy: Any = None,
    vary: Any = None,
    *,
    budget: int = 120,
    episodes: int = 3,
    rescore: int = 30,
    seed: int = FIRST_SEED,
    out: FilePath | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Search the ranges for the lowest mean return with CMA-ES, and with random search on the same budget.

    The minimum of many noisy scores is biased low. So the result of each search is scored again with new seeds.

    Args:
        task: As for `evaluate`.
        policy: As for `evaluate`.
        vary: As for `limits`. The default is gravity, masses, friction and gears, each from 0.7 to 1.3 times its
            nominal value.
        budget: The number of combinations that each search tries.
        episodes: The number of episodes for each combination.
        rescore: The number of new episodes for the result of each search, and for the nominal task.
        seed: The seed of the first episode, and of the searches.
        out: As for `evaluate`.
        **options: As for `evaluate`.
    """
    least = {"budget": (budget, _POPULATION), "episodes": (episodes, 1), "rescore": (rescore, 2), "seed": (seed, 0)}
    settings = {name: check_whole(name, *given) for name, given in least.items()}
    check_count("conditions", 2 * budget, MOST_CONDITIONS)
    study = Study("worst-case", task, policy, seed, out, options)
    ranges = ranges_for(study, vary, "0.7:1.3")
    study.check([ranges.at(f"corner_{end}", [end] * len(ranges.swept_values)) for end in (0, 1)], quietly=True)
    with study.running({**settings, **ranges.settings}, len(study.played) * (2 * budget * episodes + 3 * rescore)):
        policies = {
            name: _Search(study, ranges, name, range(seed, seed + episodes)).run(budget, rescore)
            for name in study.played
        }
    words = [word for key, value in settings.items() for word in (f"--{key}", value)]
    return study.finish({"policies": policies}, [*ranges.arguments, *words])


@dataclass
class _Search:
    study: Study
    ranges: Ranges
    name: str
    seeds: range

    def run(self, budget: int, rescore: int) -> dict[str, Any]:
        count = len(self.ranges.swept_values)
        at_random = self._score("random", 0, np.random.default_rng(self.study.seed).random((budget, count)))
        tried = {"cmaes": self._by_cmaes(budget), "random": at_random}
        sign = self.study.metric.sign
        worst = {method: min(scored, key=lambda pair: sign * pair[1]) for method, scored in tried.items()}
        to_rescore = [
            condition.model_copy(update={"name": f"worst_{method}"}) for method, (condition, _) in worst.items()
        ]
        self.study.play(
            [self.ranges.nominal, *to_rescore], range(self.seeds.stop, self.seeds.stop + rescore), [self.name]
        )
        nominal, *rescored = self.study.scores(self.name, [self.ranges.nominal, *to_rescore])
        searches = {
            method: {
                "condition": condition.name,
                "point": condition.point,
                "shifts": [spec.to_dict() for spec in condition.shifts],
                "searched": worst[method][1],
                "rescored": confidence_interval(returns).to_dict(),
                "drop": paired_difference(sign * nominal, sign * returns).to_dict(),
                "scores": [score for _, score in tried[method]],
                # All policies use the same condition names, and `mark` caches by name. So add the policy's name.
                **self.study.mark(condition.model_copy(update={"name": f"{self.name}: {condition.name}"})),
            }
            for method, condition, returns in zip(worst, to_rescore, rescored, strict=True)
        }
        advantage = paired_difference(sign * rescored[1], sign * rescored[0]).to_dict()
        return {"nominal": confidence_interval(nominal).to_dict(), "searches": searches, "cmaes_lower_by": advantage}

    def _by_cmaes(self, budget: int) -> list[tuple[Condition, float]]:
        count = len(self.ranges.swept_values)
        bounds = np.tile([-_OVERSHOOT, 1 + _OVERSHOOT], (count, 1))
        optimizer = CMA(np.full(count, 0.5), 0.3, bounds, seed=self.study.seed % 2**32, population_size=_POPULATION)
        tried: list[tuple[Condition, float]] = []
        while len(tried) < budget:
            asked = np.array([optimizer.ask() for _ in range(min(_POPULATION, budget - len(tried)))])
            scored = self._score("cmaes", len(tried), asked.clip(0, 1))
            tried += scored
            if len(asked) == _POPULATION:
                optimizer.tell(
                    [(shares, self.study.metric.sign * score) for shares, (_, score) in zip(asked, scored, strict=True)]
                )
        return tried

    def _score(self, method: str, first: int, shares: Sequence[Floats] | Floats) -> list[tuple[Condition, float]]:
        conditions = [self.ranges.at(f"{method}_{number}", row) for number, row in enumerate(shares, first)]
        self.study.play(conditions, self.seeds, [self.name])
        return list(zip(conditions, self.study.scores(self.name, conditions).mean(axis=1).tolist(), strict=True))
