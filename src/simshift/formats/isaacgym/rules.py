"""Checks one rule of a file, and translates it into simshift's keys."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from simshift.spec.validation import Declaration, Keyword, NonNegative, Number, Whole

_MODES = {"uniform": "uniform", "loguniform": "loguniform", "gaussian": "gauss"}
_OPERATIONS = {"additive": "add", "scaling": "scale"}


def _two(value: Any) -> Any:
    if not isinstance(value, list) or len(value) != 2:
        hint = "; write decimals with a point" if isinstance(value, list) and len(value) > 2 else ""
        raise ValueError(f"expected two numbers in brackets, got {value!r}{hint}")
    return value


Pair = Annotated[list[Number], BeforeValidator(_two)]


class _Common(Declaration):
    range: Pair
    operation: Annotated[Literal["additive", "scaling"], Keyword]
    distribution: Annotated[Literal["uniform", "loguniform", "gaussian"], Keyword]
    schedule: Annotated[Literal["linear", "constant"] | None, Keyword] = None
    schedule_steps: NonNegative | None = None

    @model_validator(mode="before")
    @classmethod
    def _needs_no_hydra(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for key, value in fields.items():
            if "${" in str(value):
                raise ValueError(f"{key!r} is {value!r}, which only Hydra can resolve; write the value itself")
        return fields

    @model_validator(mode="after")
    def _is_valid(self) -> Self:
        self._check_range(self.range, "range")
        if self.schedule and self.schedule_steps is None:
            raise ValueError("'schedule' needs 'schedule_steps'")
        if self.schedule == "linear" and not self.schedule_steps:
            raise ValueError("a linear schedule needs 'schedule_steps' above 0; for none, remove 'schedule'")
        return self

    def _check_range(self, pair: list[float], key: str) -> None:
        first, second = pair
        if self.distribution == "gaussian" and second < 0:
            raise ValueError(f"{key!r} is a Gaussian's mean and standard deviation, which must be at least 0: {pair}")
        if self.distribution != "gaussian" and first > second:
            raise ValueError(f"{key!r} is empty: {pair}; write it as [low, high]")
        if self.distribution == "loguniform" and first <= 0:
            raise ValueError(f"a loguniform {key!r} must lie above 0, got {pair}")

    @property
    def mode(self) -> str:
        """The simshift mode for the rule's distribution."""
        return _MODES[self.distribution]

    def _named(self, pair: list[float]) -> dict[str, Any]:
        return dict(zip(("mu", "sigma") if self.distribution == "gaussian" else ("low", "high"), pair, strict=True))

    def _keys(self) -> dict[str, Any]:
        scheduled = {"scheduled": "range"} if self.schedule else {}
        return {"operation": _OPERATIONS[self.operation], **self._named(self.range), **scheduled}

    def shift_schedule(self, frames_per_step: int = 1) -> dict[str, Any] | None:
        """Return the schedule in simshift's keys. IsaacGymEnvs counts simulator frames, and simshift control steps."""
        if self.schedule is None or self.schedule_steps is None:
            return None
        kind = "linear" if self.schedule == "linear" else "step"
        return {"type": kind, "start": 0, "end": 1, "t1": self.schedule_steps / frames_per_step, "clock": "training"}


class Rule(_Common):
    """How one property is drawn."""

    num_buckets: Whole | None = None
    setup_only: bool = False

    def shift_params(self, resample: str | int = "episode") -> dict[str, Any]:
        """Return the `params` of the drawn mode, without the keys that select the parameter and its entities."""
        buckets = {"buckets": self.num_buckets, "rounding": "down"} if self.num_buckets else {}
        return {**self._keys(), **buckets, "resample": "once" if self.setup_only else resample}


class Noise(_Common):
    """Noise on observations or actions."""

    distribution: Annotated[Literal["uniform", "gaussian"], Keyword]
    range_correlated: Pair | None = None
    apply_white_noise: Annotated[Number, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _correlated_is_valid(self) -> Self:
        if self.range_correlated:
            self._check_range(self.range_correlated, "range_correlated")
        return self

    def shift_params(self, resample: str | int = "episode", probability: float = 1.0) -> dict[str, Any]:
        """Return the mode's `params`. `probability` is used if the rule has no `apply_white_noise`."""
        params = self._keys()
        # IsaacGymEnvs' own files write [0, 0] to mean that there is no correlated noise.
        if self.range_correlated and any(self.range_correlated):
            params["correlated"] = {**self._named(self.range_correlated), "resample": resample}
        probability = probability if self.apply_white_noise is None else self.apply_white_noise
        return params if probability == 1 else params | {"probability": probability}
