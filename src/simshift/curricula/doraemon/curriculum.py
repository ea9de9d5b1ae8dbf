"""`DORAEMON`: the widest distributions under which the policy still succeeds often enough."""

import copy
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from simshift.core.arrays import Floats, Ints
from simshift.curricula.doraemon import solver, spans
from simshift.curricula.doraemon.sampler import Distributions, Sampler, round_of
from simshift.curricula.recorded import RecordedCurriculum
from simshift.engine.draw_facts import DrawFacts
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec import pickles
from simshift.spec.checked import Shift, ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, ShiftWarning, listing, unknown, warn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Count, Declaration, Number, check_seed

FORMAT = 1
# The default KL bound: this much for each independent draw, within these limits. Beta(100, 100) then becomes uniform
# in at most about 60 updates, for up to 100 draws.
_KL_FOR_DRAW, _LEAST_KL, _MOST_KL = 0.002, 0.01, 0.2


class _Settings(Declaration):
    threshold: Number
    success_rate: Annotated[Number, Field(gt=0, lt=1)]
    episodes_per_update: Annotated[Count, Field(ge=2)]
    max_kl: Annotated[Number, Field(gt=0, le=1)] | None
    labels: Annotated[list[str], Field(min_length=1)] | None


class DORAEMON(RecordedCurriculum):
    """Widens a Beta distribution over each drawn shift's range, as far as the policy still succeeds often enough.

    Call either `wrap` or `randomizer`, and only once.

    Args:
        shifts: All shifts of the environment, as for `make_robust_vec`. Their ranges are the limits.
        threshold: An episode succeeds if its objective is at least this number.
        success_rate: The share of the episodes that must succeed.
        episodes_per_update: The least number of episodes between two updates.
        max_kl: The bound on the KL divergence of one update. The default is 0.002 for each independent draw of an
            episode, but at least 0.01 and at most 0.2.
        labels: The shifts to adapt. The default is every shift that draws from a range for each episode.
        start: Shifts with the same labels, such as a fit's `shifts.yaml` or `fitted.yaml`. The distributions start
            there, and not at the nominal values.
        seed: Seeds the draws. The default is the seed of the wrapped environment's shifts.

    Raises:
        ShiftError: An argument is invalid, or no shift has a range to adapt.
    """

    _planner: Sampler | None

    def __init__(
        self,
        shifts: ShiftsLike | FilePath,
        *,
        threshold: float,
        success_rate: float = 0.5,
        episodes_per_update: int = 500,
        max_kl: float | None = None,
        labels: Sequence[str] | None = None,
        start: ShiftsLike | FilePath = None,
        seed: int | None = None,
    ) -> None:
        given = {"threshold": threshold, "success_rate": success_rate, "episodes_per_update": episodes_per_update}
        given |= {"max_kl": max_kl, "labels": [labels] if isinstance(labels, str) else labels}  # type: ignore[dict-item]
        self._settings = _Settings.parse(given, "DORAEMON").model_dump()
        checked = check_shifts(given_shifts(shifts))
        driven = _driven(checked, self._settings["labels"])
        super().__init__([shift.spec for shift in checked], driven, check_seed(seed))
        self._starts = {shift.label: shift for shift in check_shifts(given_shifts(start))}
        if start is not None and not self._starts.keys() & {shift.label for shift in driven}:
            raise ShiftError(f"start: it has none of the labels {listing([shift.label for shift in driven])}")
        if unmatched := sorted(self._starts.keys() - {shift.label for shift in checked}):
            advice = "Give a shift and its start the same name"
            warn(ShiftWarning(f"start: no shift has the label {listing(unmatched)}, so that is ignored. {advice}"))
        for shift in (shift for shift in driven if shift.label in self._starts):
            spans.check_start(shift, self._starts[shift.label])
        self._loaded: Mapping[str, Any] | None = None
        self._begin_with({shift.label: spans.guessed_facts(shift, self._starts.get(shift.label)) for shift in driven})

    def _distributions_for(self, facts: Mapping[str, DrawFacts]) -> Distributions:
        driven = [shift for shift in self._driven if shift.label in facts]
        return Distributions([spans.Span(own, self._starts.get(own.label), facts[own.label]) for own in driven])

    def _begin_with(self, facts: Mapping[str, DrawFacts]) -> None:
        self._distributions = self._distributions_for(facts)
        self._round: list[Floats] = []
        self._round_size = self._updates = 0
        self._history = ()
        self._record()

    @property
    def distributions(self) -> dict[str, tuple[float, ...]]:
        """Each distribution's current (alpha, beta). Its name is a label, with a position if the shift lists ranges."""
        return self._by_name(self._distributions.shape)

    @property
    def ranges(self) -> dict[str, tuple[float, ...]]:
        """For each distribution, the (low, high) of the uniform range with the same mean and variance."""
        shape, parts = self._distributions.shape, self._distributions.parts
        return self._by_name(np.hstack([span.ranges(shape[:, part]) for span, part in parts]))

    def _limits(self) -> dict[str, tuple[float, ...]]:
        return self._by_name(self._distributions.limits)

    def _by_name(self, pairs: Floats) -> dict[str, tuple[float, ...]]:
        return dict(zip(self._distributions.names, map(tuple, pairs.T.tolist()), strict=True))

    def current_shifts(self) -> list[ShiftSpec]:
        """Return all shifts, with the current distributions where a mode can express them, and else with `ranges`."""
        shape = self._distributions.shape
        adapted = {span.label: span.spec(shape[:, part]) for span, part in self._distributions.parts}
        return [adapted.get(shift.label, shift.spec) for shift in check_shifts(self.shifts)]

    def logs(self) -> dict[str, float]:
        """Return the entropy, the last round's success rate, and each distribution and its range, as flat scalars."""
        shape, counts = self._distributions.shape, self._distributions.counts
        entropy = -solver.divergence(shape, np.ones_like(shape), counts)[0]
        logs = {"doraemon/entropy": entropy, "doraemon/updates": float(self._updates)}
        # Trainers call this at every step, and the last record already has the current ranges.
        latest = self._history[-1]
        if "success_rate" in latest:
            logs["doraemon/success_rate"] = latest["success_rate"]
        for name, own in self.distributions.items():
            keys = (f"doraemon/params/{name}/{key}" for key in ("alpha", "beta", "lower", "upper"))
            logs |= zip(keys, (*own, *latest["ranges"][name]), strict=True)
        return logs

    def state_dict(self) -> dict[str, Any]:
        """Return the distributions, the unused episodes and the streams as plain data. The environment has its own."""
        if self._loaded is not None:
            return copy.deepcopy(dict(self._loaded))
        planner, distributions = self._planner, self._distributions
        return {
            "format": FORMAT,
            "distributions": {name: list(own) for name, own in self.distributions.items()},
            "limits": {name: list(own) for name, own in self._limits().items()},
            "layouts": copy.deepcopy({span.label: span.facts for span in distributions.spans}),
            "round": [row for rows in self._round for row in rows.tolist()],
            "updates": self._updates,
            "streams": planner.streams.tolist() if planner else [[], []],
            "running": planner.running.tolist() if planner else [],
            "is_counted": planner.is_counted.tolist() if planner else [],
            **self._saved_history(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the state of a `DORAEMON` with the same shifts. The number of worlds may differ."""
        if not isinstance(state, Mapping) or state.get("format") != FORMAT or "distributions" not in state:
            raise ShiftError(f"expected what DORAEMON.state_dict returns, in format {FORMAT}")
        try:
            self._load(state, self._planner)
        except ShiftError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ShiftError(f"the state is damaged: {error!r}") from None
        self._loaded = None if self._planner else copy.deepcopy(state)

    def _load(self, state: Mapping[str, Any], planner: Sampler | None) -> None:
        """Read the whole state before anything is changed."""
        distributions = planner.distributions if planner else self._distributions_for(state["layouts"])
        ours = dict(zip(distributions.names, distributions.limits.T.tolist(), strict=True))
        saved = {name: list(ends) for name, ends in state["limits"].items()}
        differing = {name for name in ours.keys() | saved.keys() if ours.get(name) != saved.get(name)}
        for span in distributions.spans:
            if span.facts["leaders"] != state["layouts"].get(span.label, {}).get("leaders"):
                differing.add(span.label)
        if differing:
            raise ShiftError(f"the state was saved with other shifts or entities; these differ: {sorted(differing)}")
        shape = np.array([state["distributions"][name] for name in ours], dtype=np.float64).T.reshape(2, len(ours))
        rows = np.array(state["round"], dtype=np.float64).reshape(len(state["round"]), shape.size + 2)
        streams = np.array(state["streams"], dtype=np.uint64).reshape(2, count := len(state["streams"][0]))
        running = np.array(state["running"], dtype=np.float64).reshape(count, shape.size + 1)
        is_counted = np.array(state["is_counted"], dtype=bool).reshape(count)
        if not ((shape > 0).all() and all(np.isfinite(own).all() for own in (shape, rows, running))):
            raise ValueError("a number is not finite, or a distribution's is not above 0")
        updates, (episodes, history) = int(state["updates"]), self._read_history(state)
        if not history:
            raise ValueError("the history is empty")
        distributions.shape, self._distributions = np.ascontiguousarray(shape), distributions
        self._round, self._round_size, self._updates = [rows], len(rows), updates
        self._episodes, self._history = episodes, history
        if planner:
            # The saved episodes can be the running ones only if these worlds have not begun any others.
            may_continue = not planner.episodes.any() or np.array_equal(planner.running, running)
            planner.is_counted[:] = False
            if count == len(planner.all_worlds):
                planner.keys[:], planner.episodes[:] = streams
                planner.running[:], planner.is_counted[:] = running, is_counted & may_continue
            planner.plan(planner.all_worlds)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self) | {"_randomizer": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("DORAEMON", state))

    def _new_planner(self, num_worlds: int, shapes: Mapping[str, tuple[int, ...]], seed: int | None) -> Sampler:
        # The simulator may have left out an optional shift. A warning has already been given for that.
        facts = {
            own.label: self._facts.get(own.label) or spans.guessed_facts(own, None, int(np.prod(shapes[own.label])))
            for own in self._driven
            if own.label in shapes
        }
        if not facts:
            raise ShiftError("this simulator has left out every shift that DORAEMON would adapt")
        if self._loaded is None or not (self._loaded["streams"][0] or self._loaded["updates"]):
            self._begin_with(facts)
            planner = Sampler(self._distributions, num_worlds, shapes, seed)
            planner.plan(planner.all_worlds)
        else:
            planner = Sampler(self._distributions_for(facts), num_worlds, shapes, seed)
            self._load(self._loaded, planner)
        self._loaded = None
        return planner

    def _score(self, worlds: Ints, objectives: Floats) -> bool:
        """Count ended episodes, and return whether the distributions have changed."""
        assert self._planner
        settings, distributions = self._settings, self._distributions
        if not (is_finite := np.isfinite(objectives)).all():
            warn(ShiftWarning("an episode's objective is not finite, and DORAEMON counts that episode as a failure."))
        rows = self._planner.finish(worlds, is_finite & (objectives >= settings["threshold"]))
        if len(rows):
            self._round.append(rows)
        self._round_size, self._episodes = self._round_size + len(rows), self._episodes + len(rows)
        if self._round_size < settings["episodes_per_update"]:
            return False
        episodes, earlier = round_of(np.vstack(self._round)), distributions.shape
        max_kl = settings["max_kl"] or float(np.clip(_KL_FOR_DRAW * distributions.counts.sum(), _LEAST_KL, _MOST_KL))
        distributions.shape = solver.updated(earlier, distributions.counts, episodes, settings["success_rate"], max_kl)
        self._round, self._round_size, self._updates = [], 0, self._updates + 1
        self._record(success_rate=float(episodes.successes.mean()))
        return distributions.shape is not earlier


def _driven(shifts: Sequence[Shift], labels: Sequence[str] | None) -> list[Shift]:
    """Return the shifts to adapt. Warn of any other drawn shift, unless `labels` makes the choice."""
    obstacles = {shift.label: spans.obstacle(shift, shifts) for shift in shifts}
    for label in labels or ():
        if label not in obstacles:
            raise ShiftError(f"labels: {unknown('shift', label, obstacles)}")
        if obstacles[label]:
            raise ShiftError(f"labels: DORAEMON cannot adapt {label!r}, because {obstacles[label]}")
    driven = [shift for shift in shifts if shift.label in (labels or obstacles) and not obstacles[shift.label]]
    left = [own.label for own in shifts if spans.is_drawn(own) and obstacles[own.label] and not labels]
    reasons = "".join(f" It leaves {label!r} as declared, because {obstacles[label]}." for label in left)
    if not driven:
        raise ShiftError(f"DORAEMON needs a shift with a range, such as one in the mode 'uniform'.{reasons}")
    if left:
        warn(ShiftWarning(f"DORAEMON cannot adapt every drawn shift.{reasons} Choose the shifts with 'labels'."))
    return driven
