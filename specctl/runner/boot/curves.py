"""Where a load curve ends. The first baseline to measure a point decides that for every setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from specctl.experiment.samples import Pass, Samples
from specctl.experiment.workload import Workload
from specctl.loads import load_of
from specctl.loads.surveyed import ends_curve
from specctl.planning.boots import Boot
from specctl.runner.boot.references import References


@dataclass
class Curves:
    boot: Boot
    references: References
    _highest: dict[str, Samples] = field(default_factory=dict)  # each curve's last point

    def note(self, workload: Workload, passes: Sequence[Pass], is_disturbed: bool) -> None:
        """For a baseline, before it hands its passes on. Other work can look like saturation."""
        if workload.curve:
            point = load_of(workload).standing([Samples(passes, False, workload.concurrency)])
            below, self._highest[_curve(workload)] = self._highest.get(_curve(workload)), point
            ends = below and not is_disturbed and ends_curve(workload, below, point)
            self.references.settle(workload.key, bool(ends))

    def beyond(self, workload: Workload) -> list[Workload]:
        """The points that need not be measured, now that this one has been."""
        if not (workload.curve and self.references.is_settled_so(workload.key)):
            return []
        same = (one for one in self.boot.workloads if one.curve and _curve(one) == _curve(workload))
        return [one for one in same if one.at_once > workload.at_once]


def _curve(workload: Workload) -> str:
    return workload.model_copy(update={"concurrency": None, "prompts": 0}).key
