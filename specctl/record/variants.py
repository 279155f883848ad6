"""How the variants of a run stand against each other."""

from typing import Literal

from specctl.common.model import Model


class Standing(Model):
    """One variant on one workload, by its fastest usable setting."""

    variant: str
    vllm: str | None = None
    trial: str | None = None
    verdict: Literal["fastest", "tied", "slower", "inconclusive", "unusable"] = "unusable"
    ratio: float | None = None  # of its speed to the fastest variant's
    ratio_ci: tuple[float, float] | None = None
    changed_answers: float | None = None  # the share that differ from the first variant's


class VariantVerdict(Model):
    """The variants on one workload, in the recipe's order."""

    workload: str  # its key
    verdict: Literal["winner", "tie", "inconclusive"]
    winner: str | None = None
    chosen: str | None = None  # the winner, or else the first of those that tie for the lead
    standings: list[Standing]
    caveats: list[str] = []
