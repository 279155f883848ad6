"""The datasets that have a name, where they come from, and their local copies."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specctl.common import limits, paths
from specctl.common.files import hash_file, replacing
from specctl.common.progress import log
from specctl.common.unresolved import Offline, Unreachable

_GITHUB = "https://raw.githubusercontent.com"
_GITHUB_LFS = "https://media.githubusercontent.com/media"
_STEP_BY_STEP = "{text}\nPlease reason step by step, and put your final answer within \\boxed{}."
_LARGEST = 8 * limits.MIB


@dataclass(frozen=True)
class Builtin:
    name: str
    sha256: str
    url: str | None  # None: it ships with specctl
    column: str
    template: str = "{text}"
    keep: Callable[[Mapping[str, Any]], bool] = lambda row: True
    reference: str | None = None

    @property
    def file_name(self) -> str:
        return self.name + "".join(Path(self.url or "bundled.jsonl").suffixes)


BUILTINS = {
    dataset.name: dataset
    for dataset in (
        Builtin(
            "gsm8k",
            "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
            f"{_GITHUB}/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
            "/grade_school_math/data/test.jsonl",
            "question",
            _STEP_BY_STEP,
            reference="answer",
        ),
        Builtin(
            "math500",
            "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132",
            f"{_GITHUB_LFS}/openai/prm800k/7ecc794703b2877f63226f2477a49b34f9b25163"
            "/prm800k/math_splits/test.jsonl",
            "problem",
            _STEP_BY_STEP,
            reference="answer",
        ),
        Builtin(
            "humaneval",
            "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef",
            f"{_GITHUB}/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d"
            "/data/HumanEval.jsonl.gz",
            "prompt",
            "Write a solution to the following problem and make sure that it passes the tests:\n"
            "```python\n{text}\n```",
        ),
        Builtin(
            "mbpp",
            "ca95deaa9a01ef0a6f439f88bcf0dd3db3563d22f22aad6cae04ebb9a8d8c8e9",
            f"{_GITHUB}/google-research/google-research/master/mbpp/sanitized-mbpp.json",
            "prompt",
            keep=lambda row: 11 <= row["task_id"] <= 510,  # its authors' test split
        ),
        Builtin(
            "mt-bench",
            "119565adbab82227089cefdb44c8d7e2cf04dc0a0ec233634c82e7d4e2a944f7",
            f"{_GITHUB}/lm-sys/FastChat/0e6d3e4beaab66f4d3f93db72541a4abab8af28d"
            "/fastchat/llm_judge/data/mt_bench/question.jsonl",
            "turns",
        ),
        Builtin(
            "edits",
            "09d758f31f7b65be13c69ab5d9d077dc737dbc9313352d7ba56b833ab67ab371",
            None,
            "prompt",
        ),
    )
}


def builtin_named(spelling: str) -> Builtin | None:
    """`MATH-500`, `mt_bench` and `HumanEval` too."""
    names = {name.replace("-", ""): dataset for name, dataset in BUILTINS.items()}
    return names.get("".join(letter for letter in spelling.lower() if letter not in "-_ "))


def builtin_with_hash(sha256: str) -> Builtin | None:
    return next((dataset for dataset in BUILTINS.values() if dataset.sha256 == sha256), None)


def builtin_file(dataset: Builtin, offline: bool) -> Path:
    if dataset.url is None:
        return paths.bundled("recipes") / "data" / dataset.file_name
    cached = paths.cache() / "datasets" / dataset.file_name
    named = filter(None, os.environ.get("SPECCTL_DATASETS", "").split(os.pathsep))
    folders = [cached.parent, *(paths.absolute(name, Path.cwd()) for name in named)]
    for file in (file for folder in folders for file in sorted(folder.glob("*"))):
        if file.is_file() and file.stat().st_size < _LARGEST and hash_file(file) == dataset.sha256:
            return file
    if offline:
        raise Offline(f"The dataset `{dataset.name}`")
    _download(dataset, dataset.url, cached)
    return cached


def _download(dataset: Builtin, url: str, target: Path) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    log.info("Downloading %s", dataset.name)
    fix = f"Fetch {url} elsewhere and put it in {target.parent}, or in SPECCTL_DATASETS."
    try:
        with urlopen(url, timeout=30) as response:
            data = response.read(_LARGEST)
    except (OSError, HTTPException) as failure:
        message = f"specctl cannot download `{dataset.name}`: {getattr(failure, 'reason', failure)}"
        raise Unreachable("dataset-unreachable", message, fix) from None
    if (found := hashlib.sha256(data).hexdigest()) != dataset.sha256:
        message = f"The download of `{dataset.name}` has sha256 {found}, not {dataset.sha256}."
        raise Unreachable("dataset-unreachable", message, fix)
    with replacing(target) as file:
        file.write(data)
