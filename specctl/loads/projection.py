"""What every surveyed request would take at one concurrency, from a short timed pass there.

This is double sampling with a regression estimator (Cochran, Sampling Techniques, chapter 12).
Lengths and acceptance vary much between prompts, so they come from the large sample. The time of a
step varies little, so a small sample gives it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from specctl.experiment.estimate import Estimate
from specctl.experiment.samples import Pass
from specctl.loads.sampling import prompt_error

Values = NDArray[np.float64]

_UNSTALLED = 0.1  # The quickest steps are taken to be those that held no prefill.
_EVIDENT = 3  # standard errors. A lesser slope may be noise, which extrapolation would magnify.
# A batch with so many tokens of context is assumed to double a step's time. In bfloat16, that KV
# cache is about as large as Qwen3-8B's weights. Larger models need more.
_DOUBLING_CONTEXT = 100_000
PER_REQUEST = ("tokens", "prompt_tokens", "chunks", "ttft", "latency")


def joined(passes: Sequence[Pass]) -> Pass:
    """The requests and seconds of several passes at one load, with the first one's counters."""
    names = (*PER_REQUEST, "gaps")
    lists = {name: [value for one in passes for value in getattr(one, name)] for name in names}
    return passes[0].model_copy(update={**lists, "seconds": sum(one.seconds for one in passes)})


@dataclass(frozen=True)
class Requests:
    prompt: Values  # tokens
    context: Values  # tokens, on average over the answer
    steps: Values  # after the first token

    @classmethod
    def of(cls, one: Pass) -> "Requests":
        tokens, prompt = np.array(one.tokens, float), np.array(one.prompt_tokens, float)
        has_chunks = one.counters.drafts and all(one.chunks)
        steps = np.array(one.chunks) * one.steps_per_chunk if has_chunks else tokens
        return cls(prompt, prompt + tokens / 2, np.where(tokens > 1, steps - 1, 0))


def charged_by_context(projected: Pass, concurrency: int) -> Pass:
    """The same total time, of which each request bears what its context costs the whole batch.

    One very long answer slows all that run beside it. So for the sampling error, it must weigh
    more than its own latency.
    """
    requests, latency = Requests.of(projected), np.array(projected.latency, float)
    others = (concurrency - 1) * requests.context / _DOUBLING_CONTEXT
    charged = latency * (1 + others)
    charged *= latency.sum() / charged.sum()
    return projected.model_copy(update={"latency": charged.tolist()})


def mean_context(passes: Sequence[Pass]) -> float:
    """The tokens that a request holds in an average step."""
    requests = Requests.of(joined(passes))
    return float(requests.steps @ requests.context / (requests.steps.sum() or 1))


def usual_step(timed: Pass) -> float:
    """The seconds of a step that held no prefill."""
    return float(np.quantile(timed.gaps or [0], _UNSTALLED)) / timed.steps_per_chunk


def slowdown(context: float, concurrency: int) -> float:
    """The assumed time of a step at this mean context, against that with none."""
    return 1 + concurrency * context / _DOUBLING_CONTEXT


@dataclass(frozen=True)
class _Line:
    """A weighted least-squares line that rises or is flat, with its residuals."""

    intercept: float
    slope: float
    residuals: Values  # from the lightest weight up

    @classmethod
    def through(cls, x: Values, y: Values, weights: Values) -> "_Line":
        if not weights.any():
            return cls(0, 0, np.zeros(1))
        x, y, weights = (values[weights > 0] for values in (x, y, weights))
        middle, mean = np.average(x, weights=weights), np.average(y, weights=weights)
        spread, slope = weights @ (x - middle) ** 2, 0.0
        if len(x) > 2 and np.ptp(x):
            slope = weights @ ((x - middle) * (y - mean)) / spread
            variance = weights @ (y - mean - slope * (x - middle)) ** 2 / (len(x) - 2) / spread
            slope = slope if slope > _EVIDENT * variance**0.5 else 0
        residuals = y - mean - slope * (x - middle)
        return cls(mean - slope * middle, slope, residuals[np.argsort(weights, kind="stable")])

    def at(self, x: Values) -> Values:
        return np.maximum(self.intercept + self.slope * x, 1e-6)

    def scattered(self, x: Values, weights: Values) -> Values:
        """With residuals added, so that tails are kept. The total stays.

        Each gets one of the same rank by weight, since a long answer's mean step varies less than
        a short one's.
        """
        ranks = np.argsort(np.argsort(weights, kind="stable"))
        plain = self.at(x)
        varied = plain + self.residuals[ranks * len(self.residuals) // len(x)]
        varied = np.maximum(varied, plain / 10)
        return varied * float(weights @ plain / (weights @ varied or 1)) if weights.any() else plain


@dataclass(frozen=True)
class Projection:
    timed: Pass
    concurrency: int
    first_token: _Line  # seconds, by the prompt's length
    step: _Line  # seconds, by the context's length, were there no prefills
    stall: float  # seconds that others wait for a prefill, for each second to a first token

    @classmethod
    def of(cls, passes: Sequence[Pass], concurrency: int) -> "Projection":
        """Prefills are kept apart, since a short pass has more or fewer of them by chance."""
        timed = joined(passes)
        seen, ttft = Requests.of(timed), np.array(timed.ttft, float)
        decoding = np.array(timed.latency, float) - ttft
        step, stalled = usual_step(timed), 0.0
        if timed.gaps:
            beyond_steps = decoding.sum() - step * seen.steps.sum()
            prefills = (concurrency - 1) * (ttft - step)[ttft > 0].sum()
            stalled = max(0, min(beyond_steps, prefills))
        steps = decoding * (1 - stalled / (decoding.sum() or 1)) / np.maximum(seen.steps, 1e-9)
        return cls(
            timed,
            concurrency,
            _Line.through(seen.prompt, ttft, np.sign(ttft)),
            _Line.through(seen.context, steps, seen.steps),
            stalled / ttft.sum(),
        )

    def onto(self, survey: Pass) -> Pass:
        """The survey's requests, with the times that they would have at this concurrency."""
        asked, timed = Requests.of(survey), self.timed
        ttft = self.first_token.scattered(asked.prompt, np.ones(len(asked.prompt)))
        latency = self._latency(asked, ttft, self.step.scattered(asked.context, asked.steps))
        of_the_load = {"cache_queries", "cache_hits", "preemptions"}
        counts = (timed.window or timed.counters).model_dump(include=of_the_load)
        return survey.model_copy(
            update={
                "seconds": float(latency.sum()) / self.concurrency,
                "ttft": ttft.tolist(),
                "latency": latency.tolist(),
                "counters": survey.counters.model_copy(update=counts),
                "window": survey.window and survey.window.model_copy(update=counts),
                "gaps": timed.gaps,
                "watts": timed.watts,
            }
        )

    @property
    def error(self) -> Estimate:
        """How far the timed requests are from what is projected for them."""
        seen = Requests.of(self.timed)
        ttft = self.first_token.at(seen.prompt) * np.sign(np.array(self.timed.ttft, float))
        fitted = self._latency(seen, ttft, self.step.at(seen.context))
        totals = np.column_stack([fitted, np.array(self.timed.latency, float)])
        return prompt_error(totals, None, self.concurrency) or Estimate(1, np.inf)

    def _latency(self, requests: Requests, ttft: Values, step: Values) -> Values:
        stall_per_step = self.stall * float(ttft.sum() / (requests.steps.sum() or 1))
        return ttft + requests.steps * (step + stall_per_step)
