"""The keys that say what load a server gets, and what it costs."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from specctl.common import limits
from specctl.common.model import StrictModel
from specctl.common.values import NUMBER, SWEEP, Real, Whole, mistake, one_or_more
from specctl.experiment.workload import HIGHEST


def _rate(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value.strip().lower() if isinstance(value, str) else value)
    except ValidationError:
        fix = f"Give requests per second, above 0 and at most {limits.MAX_CONCURRENCY:,}, or `max`."
        raise mistake("the value is not a valid request rate", fix) from None


Concurrency = Annotated[int, Field(ge=1, le=limits.MAX_CONCURRENCY), NUMBER]
Temperature = Annotated[float, Field(ge=0, le=2), NUMBER]
Rate = Annotated[
    Annotated[float, Field(gt=0, le=limits.MAX_CONCURRENCY), NUMBER] | Literal["max"],
    WrapValidator(_rate),
]


class Load(StrictModel):
    """The requests that every server gets."""

    # Where `concurrency`, `temperature` and `top_p` are not stated, the lock settles them.

    prompts: Whole | None = Field(
        None,
        ge=1,
        le=limits.MAX_PROMPTS,
        description="How many prompts to take from each dataset. Default: as many as `precision` "
        "needs; with `repeats` or `drain`, four times the concurrency and at least "
        "32.",
    )
    max_tokens: Whole | None = Field(
        None,
        ge=1,
        description="The limit on an answer. Default: each row's own, or else none; 1024 with "
        "`ignore_eos` or `train`.",
    )
    concurrency: Annotated[list[Concurrency], *SWEEP, one_or_more(Concurrency)] = Field(
        default_factory=lambda: [1],
        exclude_if=lambda values: not values,
        description="Requests open at once: one value or a list. Default: a curve from 1 up to "
        "saturation or `max_num_seqs`; 1 with `drain`.",
    )
    curve: bool = Field(
        False,
        exclude_if=lambda is_so: not is_so,
        description="Skip the concurrencies beyond saturation or the `slo`. The default load sets "
        "it.",
    )
    survey: bool | None = Field(
        None,
        description="`false` times every request, instead of projecting a concurrency's figures "
        "from a short timed pass, and always sends seeds. "
        "Default: `true`, except with `repeats` or `drain`.",
    )
    rate: Annotated[list[Rate], *SWEEP, one_or_more(Rate)] | None = Field(
        None,
        description="Requests per second, arriving at random: one value, a list, or `max` for the "
        "highest rate within the `slo`. Default: `max` if the recipe has `slo` and "
        "`cost` and no `concurrency`.",
    )
    temperature: Annotated[list[Temperature], *SWEEP, one_or_more(Temperature)] = Field(
        default_factory=lambda: [0.0],
        description="One value or a list, from 0 to 2. Default: each row's own, or else the "
        "server's.",
    )
    top_p: Real = Field(
        default_factory=lambda: 1.0,
        gt=0,
        le=1,
        description="The `top_p` of requests. Default: each row's own, or else the server's.",
    )
    seed: Whole = Field(
        0, ge=0, lt=2**32, description="Seeds the choice of prompts, the arrivals and the sampling."
    )
    ignore_eos: bool = Field(False, description="Make every answer `max_tokens` long.")
    chat_template_kwargs: dict[str, Any] | Annotated[list[dict[str, Any]], Field(min_length=1)] = (
        Field(
            {},
            description="Arguments of the chat template, such as `enable_thinking`. Each entry "
            "of a list is measured. A row's own value overrides one that all entries share.",
        )
    )
    warmup: Whole = Field(
        2,
        ge=0,
        le=limits.MAX_PROMPTS,
        description="Untimed requests before a trial. At least the concurrency is sent.",
    )
    drain: bool = Field(
        False,
        description="Time whole passes, as an offline batch runs, instead of the steady state.",
    )
    precision: Real | None = Field(
        None,
        gt=0,
        lt=1,
        description="Measure until prompts and noise move the speed-up by less than this "
        "fraction. Default: 0.03.",
    )
    max_seconds: Real | None = Field(
        None,
        gt=0,
        description="The time that a trial should take at most. Default: 180; 300 with `rate: "
        "max`.",
    )
    repeats: Whole | None = Field(
        None,
        ge=1,
        le=1000,
        description="A fixed number of timed passes for each boot, in place of `precision` and "
        "`max_seconds`. Default: none; 3 with `drain`.",
    )
    rounds: Whole | None = Field(
        None,
        ge=1,
        le=100,
        description="Boots of each setting. More rounds narrow the intervals. Default: 1 to 3, as "
        "the verdict needs.",
    )
    scan: bool | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="`true` measures every N of a draft on one server, and boots only the best. "
        "`false` boots each N. Default: scan where the engine allows it and that saves boots.",
    )

    @property
    def first_rounds(self) -> int:
        """The rounds that are measured whatever they show."""
        return self.rounds or 1

    @model_validator(mode="after")
    def _rate_stands_alone(self) -> Self:
        if self.rate and "concurrency" not in self.model_fields_set:
            self.concurrency = []
        return self

    @property
    def template_arguments(self) -> list[dict[str, Any]]:
        given = self.chat_template_kwargs
        entries = given if isinstance(given, list) else [given]
        return [entry for place, entry in enumerate(entries) if entry not in entries[:place]]

    @property
    def compared_arguments(self) -> list[str]:
        """The template's arguments that differ between the entries of a list."""
        entries = self.template_arguments
        given = [pair for entry in entries for pair in entry.items()]
        return sorted({name for name, value in given if given.count((name, value)) < len(entries)})

    @property
    def rates(self) -> list[float | Literal["max"]]:
        return self.rate or []

    @property
    def finds_capacity(self) -> bool:
        return HIGHEST in self.rates

    @property
    def most_concurrent(self) -> int:
        """In a closed loop. At a rate, the server's own limits decide it."""
        return max(self.concurrency, default=1)


class Cost(StrictModel):
    """Turns throughput into money, and capacity into GPUs."""

    gpu_hour: Real | None = Field(
        None, gt=0, description="The price of one GPU for an hour, in your own currency."
    )
    requests_per_s: Real | None = Field(
        None, gt=0, description="The traffic to serve, at its peak."
    )
