"""`sensitivity`: which parameters a policy's return depends on, by Sobol's indices."""

from typing import Any, Unpack

import numpy as np
from scipy import stats

from simshift.analysis.policies.sources import BUNDLED_TASK
from simshift.analysis.statistics import estimate
from simshift.analysis.study.ranges import ranges_for
from simshift.analysis.study.study import Options, Study
from simshift.core.arrays import Floats
from simshift.formats.card import CardLike
from simshift.formats.document import FilePath
from simshift.formats.grid import FIRST_SEED
from simshift.spec.capacity import MOST_CONDITIONS, check_count
from simshift.spec.errors import ShiftError
from simshift.spec.validation import check_whole

_KINDS = ("alone", "total", "interaction")


def sensitivity(
    task: CardLike = BUNDLED_TASK,
    policy: Any = None,
    vary: Any = None,
    *,
    samples: int = 128,
    seed: int = FIRST_SEED,
    out: FilePath | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Share out the variance of the return among parameters that all vary at once, each uniformly over its range.

    The episode's seed counts as one more parameter, `chance`, so that luck is not booked as an interaction.

    Args:
        task: As for `evaluate`.
        policy: As for `evaluate`.
        vary: As for `limits`. By default gravity, masses, friction and gears, each from 0.7 to 1.3 times its nominal.
        samples: A power of two. Each costs three episodes more than there are parameters.
        seed: The first episode's, and that of the samples.
        out: As for `evaluate`.
        **options: As for `evaluate`.
    """
    if check_whole("samples", samples, least=8).bit_count() != 1:
        raise ShiftError(f"samples must be a power of two, such as {2 ** samples.bit_length()}; got {samples}")
    study = Study("sensitivity", task, policy, seed, out, options)
    ranges = ranges_for(study, vary, "0.7:1.3")
    count = len(ranges.swept_values)
    check_count("conditions", samples * (count + 3), MOST_CONDITIONS)
    shares = stats.qmc.Sobol(2 * count, seed=seed).random(samples).reshape(samples, 2, count)
    seeds = seed + np.arange(2 * samples).reshape(samples, 2, 1)
    # Saltelli's scheme: two samples, and then the first with each column of the second in turn.
    first, second = np.concatenate([shares, seeds], axis=-1).swapaxes(0, 1)
    design = np.concatenate([first, second, *(np.where(column, second, first) for column in np.eye(count + 1))])
    conditions = [ranges.at(f"sample_{number}", row[:-1]) for number, row in enumerate(design)]
    corners = [ranges.at(f"all at the {name} end", [end] * count) for end, name in enumerate(("lower", "upper"))]
    study.check(corners, quietly=True)
    for condition in [
        *(ranges.along(swept, end) for swept in ranges.swept_values for end in (swept.low, swept.high)),
        *corners,
    ]:
        study.mark(condition)
    with study.running({"samples": samples, "seed": seed, **ranges.settings}, len(study.played) * len(design)):
        study.play(conditions, {own.name: [int(row[-1])] for own, row in zip(conditions, design, strict=True)})
    names = [swept.name for swept in ranges.swept_values]
    policies = {name: _describe(study.returns(name, conditions).reshape(-1, samples), names) for name in study.played}
    return study.finish({"policies": policies}, [*ranges.arguments, "--samples", samples, "--seed", seed])


def _indices(table: Floats) -> Floats:
    """From (..., matrices, samples) returns to (..., kinds * parameters) indices."""
    first, second, *mixed = table.reshape(-1, *table.shape[-2:]).swapaxes(0, 1).copy()
    with np.errstate(invalid="ignore", divide="ignore"):
        found = stats.sobol_indices(func={"f_A": first, "f_B": second, "f_AB": np.array(mixed)}, n=table.shape[-1])
    make_single, total = (
        np.nan_to_num(own).reshape(*table.shape[:-2], -1) for own in (found.first_order, found.total_order)
    )
    return np.concatenate([make_single, total, total - make_single], axis=-1)


def _describe(table: Floats, names: list[str]) -> dict[str, Any]:
    found = [own.to_dict() for own in estimate(_indices, table[None])]
    *parameters, chance = (dict(zip(_KINDS, found[at :: len(names) + 1], strict=True)) for at in range(len(names) + 1))
    for own, mixed in zip(parameters, table[2:], strict=False):
        own["inert"] = bool((mixed == table[0]).all())  # type: ignore[assignment]
    return {
        "return_mean": float(table[:2].mean()),
        "return_std": float(table[:2].std()),
        "parameters": dict(zip(names, parameters, strict=True)),
        "chance": chance,
    }
