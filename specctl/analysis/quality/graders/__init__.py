"""Marking answers. Each grader takes a request and its finished answer, and gives marks."""

from collections.abc import Sequence

from specctl.analysis.quality.graders import accuracy, json_answers, tool_calls
from specctl.analysis.quality.graders.schemas import Schemas
from specctl.common.files import hash_data
from specctl.common.findings import Finding, warning
from specctl.experiment.evidence import Grades, Mark
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer
from specctl.experiment.workload import Workload

GRADERS = (tool_calls, json_answers, accuracy)
_MOST_NAMED = 3


class Grading:
    """Collects a trial's marks, pass by pass."""

    def __init__(self, workload: Workload, prompts: Sequence[Request]) -> None:
        self._workload, self._prompts = workload, prompts
        self._schemas = Schemas()
        self._first: dict[str, int] = {}
        self._unusable: dict[tuple[str, str], int] = {}
        self.grades = Grades()

    def add(self, answers: Sequence[Answer]) -> None:
        rows = [self._marks(index, answer) for index, answer in enumerate(answers)]
        names = dict.fromkeys(name for row in rows for name in row)
        self.grades.passes.append({name: [row.get(name) for row in rows] for name in names})

    def findings(self, private: bool) -> list[Finding]:
        if not self._unusable:
            return []
        named = [
            f"prompt {index + 1}" + ("" if private else f", {owner}: {reason}")
            for (owner, reason), index in self._unusable.items()
        ]
        more = f"; and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        message = (
            "Some schemas cannot be used, so their answers were only checked to be JSON: "
            f"{'; '.join(named[:_MOST_NAMED])}{more}."
        )
        fix = "Fix the schema in the dataset, and put what it refers to under `$defs`."
        return [warning("schema-unusable", message, fix)]

    def _marks(self, index: int, answer: Answer) -> dict[Mark, bool]:
        request = self._prompts[index]
        graders = [grader for grader in GRADERS if grader.applies(request)]
        if not graders or answer.error or not answer.tokens:
            return {}
        if (first := self._first.setdefault(hash_data(request.body), index)) != index:
            self.grades.repeats[index] = first
        if self._is_cut(request, answer):
            return {"finished": False}
        marks: dict[Mark, bool] = {"finished": True}
        for grader in graders:
            marks |= grader.marks(request, answer, self._schemas)
        while self._schemas.unusable:
            self._unusable.setdefault(self._schemas.unusable.pop(), index)
        return marks

    def _is_cut(self, request: Request, answer: Answer) -> bool:
        # vLLM can give `tool_calls` as the reason for a call that max_tokens cut in half.
        limit = self._workload.sampling_of(request)["max_tokens"]
        at_limit = limit is not None and answer.tokens >= limit
        return answer.finish_reason == "length" or (at_limit and answer.finish_reason != "stop")
