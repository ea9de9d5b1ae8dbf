"""`sensitivity`: uses Sobol indices to find the parameters on which a policy's return depends."""

from typing import Any, Unpack

import numpy as np
from scipy import stats

from simshift.analysis.policies.sources import BUNDLED_TASK
from simshift.analysis.statistics import estimate
from simshift.analysis.study.ranges import ranges_for
from simshift.analysis.study.study import Options, Study
from simshift.core.arrays import Floats
from simshift.formats.document import FilePath
from simshift.formats.grid import FIRST_SEED
from simshift.spec.capacity import MOST_CONDITIONS, check_count
from simshift.spec.errors import ShiftError
from simshift.spec.validation import check_whole

_KINDS = ("alone", "total", "interaction")


def sensitivity(
    task: Any = BUNDLED_TASK,
    policy: Any = None,
    vary: Any = None,
    *,
    samples: int = 128,
    seed: int = FIRST_SEED,
    out: FilePath | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Split the variance of the return among the parameters. They all vary at once, each uniformly over its range.

    The episode's seed is treated as one more parameter, `chance`. Otherwise its effect would count as an interaction.

    Args:
        task: As for `evaluate`.
        policy: As for `evaluate`.
        vary: As for `limits`. The default is gravity, masses, friction and gears, each from 0.7 to 1.3 times its
            nominal value.
        samples: The number of samples, which must be a power of two. With `n` parameters, each costs `n + 3` episodes.
        seed: The seed of the first episode, and of the samples.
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
    # Saltelli's scheme uses two sample matrices. For each column, it adds a copy of the first matrix in which that
    # column comes from the second matrix.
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
        study.play(
            conditions, {condition.name: [int(row[-1])] for condition, row in zip(conditions, design, strict=True)}
        )
    names = [swept.name for swept in ranges.swept_values]
    policies = {name: _describe(study.scores(name, conditions).reshape(-1, samples), names) for name in study.played}
    return study.finish({"policies": policies}, [*ranges.arguments, "--samples", samples, "--seed", seed])


def _indices(table: Floats) -> Floats:
    """Turn returns of shape (..., matrices, samples) into Sobol indices of shape (..., kinds * parameters)."""
    first, second, *mixed = table.reshape(-1, *table.shape[-2:]).swapaxes(0, 1).copy()
    with np.errstate(invalid="ignore", divide="ignore"):
        found = stats.sobol_indices(func={"f_A": first, "f_B": second, "f_AB": np.array(mixed)}, n=table.shape[-1])
    first_order, total = (
        np.nan_to_num(values).reshape(*table.shape[:-2], -1) for values in (found.first_order, found.total_order)
    )
    return np.concatenate([first_order, total, total - first_order], axis=-1)


def _describe(table: Floats, names: list[str]) -> dict[str, Any]:
    indices = [index.to_dict() for index in estimate(_indices, table[None])]
    *parameters, chance = (
        dict(zip(_KINDS, indices[column :: len(names) + 1], strict=True)) for column in range(len(names) + 1)
    )
    for parameter, mixed in zip(parameters, table[2:], strict=False):
        parameter["inert"] = bool((mixed == table[0]).all())  # type: ignore[assignment]
    return {
        "return_mean": float(table[:2].mean()),
        "return_std": float(table[:2].std()),
        "parameters": dict(zip(names, parameters, strict=True)),
        "chance": chance,
    }
