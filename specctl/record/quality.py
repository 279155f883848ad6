"""Whether a trial's answers are as good as its baseline's."""

from typing import Literal

from specctl.common.model import Model

QualityVerdict = Literal["same", "worse", "inconclusive"]


class Check(Model):
    name: str
    verdict: QualityVerdict
    detail: str


class Quality(Model):
    """A baseline has figures but no verdict. What was not measured is None."""

    verdict: QualityVerdict | None = None
    valid_tool_calls: float | None = None
    valid_json: float | None = None
    accuracy: float | None = None
    sampling_z: float | None = None  # against the baseline; a baseline's, against exact sampling
    sampling_tokens: int | None = None
    checks: list[Check] = []


def quality_figures(quality: Quality | None) -> dict[str, float | None]:
    names = {"valid_tool_calls", "valid_json", "accuracy", "sampling_z"}
    return (quality or Quality()).model_dump(include=names)
