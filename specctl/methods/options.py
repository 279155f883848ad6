"""The flags of `vllm serve` and the keys of its speculative config, by release.

tools/update_vllm_options.py writes vllm_options.json from vLLM's source.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.version import Version

# Relative to the `vllm` package.
FLAG_SOURCES = ("engine/arg_utils.py", "entrypoints/cli_args.py", "entrypoints/*/cli_args.py")
SPECULATIVE_SOURCE = "config/speculative.py"

_FIELD = re.compile(r"^    ([a-z]\w*): ", re.MULTILINE)
_FLAG = re.compile(r'add_argument\(\s*(?:"-\w+",\s*)?"--([a-z][\w-]*)"')


@dataclass(frozen=True)
class Options:
    serve: frozenset[str]
    speculative: frozenset[str]


def parse_options(flag_sources: Iterable[str], speculative_source: str) -> Options:
    """Read the names from vLLM's source text, which is far quicker than importing it."""
    flags: set[str] = set()
    for source in flag_sources:
        flags.update(flag.replace("-", "_") for flag in _FLAG.findall(source))
        flags.update(_fields(source, r"\w*FrontendArgs"))
    return Options(frozenset(flags), frozenset(_fields(speculative_source, "SpeculativeConfig")))


def was_read(version: Version | None) -> bool:
    """Whether specctl's tables cover this release."""
    return version is not None and f"{version.major}.{version.minor}" in _table()["releases"]


def known_options(version: Version | None) -> Options:
    """A release's names; for one that was not read, the names of all that were."""
    table = _table()
    minor = Version(f"{version.major}.{version.minor}") if version and was_read(version) else None

    def names(kind: str) -> frozenset[str]:
        return frozenset(
            name
            for name, (first, last) in table[kind].items()
            if minor is None or Version(first) <= minor <= Version(last)
        )

    return Options(names("serve"), names("speculative"))


def _fields(source: str, class_pattern: str) -> list[str]:
    bodies = re.findall(rf"^class {class_pattern}\b.*?(?=^    def |^\S|\Z)", source, re.M | re.S)
    return [name for body in bodies for name in _FIELD.findall(re.sub(r'(?s)""".*?"""', "", body))]


@cache
def _table() -> Any:
    return json.loads(files(__package__).joinpath("vllm_options.json").read_bytes())
