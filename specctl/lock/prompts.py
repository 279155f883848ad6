"""One entry of `dataset`: find its file, check its hash, and sample it."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from specctl.common import paths
from specctl.common.errors import closest
from specctl.common.findings import Finding, KeyPath
from specctl.common.text import printable
from specctl.common.unresolved import Unresolved
from specctl.datasets.builtin import (
    BUILTINS,
    builtin_file,
    builtin_named,
    builtin_with_hash,
)
from specctl.datasets.errors import BadData
from specctl.datasets.sample import take_sample
from specctl.datasets.tally import HAS_IMAGE
from specctl.experiment.request import Request
from specctl.lock.folders import hash_content
from specctl.lock.hub import Hub
from specctl.lock.remarks import remarks
from specctl.recipe.model import Dataset

_HUB_FILE = re.compile(
    r"(?:hf://|https://huggingface\.co/)datasets/(?P<id>[^/@]+/[^/@]+)"
    r"(?:(?:@|/blob/|/resolve/)(?P<revision>[^/]+))?/(?P<file>[^?]+).*"
)


@dataclass
class Sampled:
    dataset: Dataset  # as the lock has it
    prompts: list[Request] | None = None
    findings: list[Finding] = field(default_factory=list)
    formats: dict[str, int] = field(default_factory=dict)  # with the number of rows of each
    is_stored: bool = False  # The prompts came with the lock, and the file was not read.


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str
    name: str

    @property
    def reference(self) -> str:
        return f"{self.repository}@{self.revision}".removesuffix("@main")

    def at(self, commit: str) -> str:
        return f"hf://datasets/{self.repository}@{commit}/{quote(self.name)}"


def hub_file(source: str) -> HubFile | None:
    named = _HUB_FILE.fullmatch(source)
    # A name with `..` or a leading slash would reach outside the cache.
    if not named or {"", ".."} & set(unquote(named["file"]).split("/")):
        return None
    return HubFile(named["id"], unquote(named["revision"] or "main"), unquote(named["file"]))


def describe(dataset: Dataset, folder: Path) -> Dataset:
    """What can be written out without reading the file."""
    if builtin := builtin_named(dataset.source):
        return _with_defaults(dataset.model_copy(update={"source": builtin.name}), builtin.sha256)
    source = dataset.source if "://" in dataset.source else paths.absolute(dataset.source, folder)
    return dataset.model_copy(update={"source": str(source)})


def default_name(dataset: Dataset) -> str:
    file = hub_file(dataset.source)
    stem = Path(file.name if file else dataset.source).name.partition(".")[0]
    return dataset.name or printable(stem)[:200] or "prompts"


def sample_dataset(
    dataset: Dataset,
    size: int,
    seed: int,
    hub: Hub,
    at: KeyPath,
    may_be_fewer: bool = False,
    takes_images: bool = True,
) -> Sampled:
    """A hub file's source must name a commit."""
    _require_own_copy(dataset, at)
    source, file = dataset.source, _find(dataset.source, hub)
    sha256 = hash_content(file)
    if dataset.sha256 not in (None, sha256):
        message = (
            f"{source} has changed: its sha256 is {sha256}, but the recipe pins {dataset.sha256}."
        )
        fix = "Use the file that has the pinned hash. To measure other prompts, update the hash."
        raise Unresolved("dataset-changed", message, fix)
    dataset = _with_defaults(dataset, sha256)
    read = (
        dataset.model_copy(update={"images": takes_images}) if dataset.images is None else dataset
    )
    try:
        sample = take_sample(file, read, size, seed, builtin_with_hash(sha256), may_be_fewer)
    except BadData as failure:
        message = f"{source} cannot be used: {failure.problem.removesuffix('.')}."
        raise Unresolved(failure.code, message, failure.fix) from None
    # The lock states `images` only where that has changed the sample.
    locked = read if HAS_IMAGE in sample.skipped else dataset
    locked = locked.model_copy(update={"column": sample.column})
    on_hub = hub_file(source) if dataset.public is None else None
    if on_hub and not hub.is_open_dataset(on_hub.repository):
        locked = locked.model_copy(update={"public": False})
    return Sampled(locked, sample.prompts, list(remarks(dataset, sample, at)), sample.formats)


def _require_own_copy(dataset: Dataset, at: KeyPath) -> None:
    """Someone else's run or recipe pins its file, and comes without it unless it is public."""
    source, name = dataset.source, default_name(dataset)
    if dataset.sha256 and source.startswith("/") and not Path(source).is_file():
        key = f"dataset.{dataset.name or at[-1]}.source"  # --set knows only stated names.
        raise Unresolved(
            "dataset-missing",
            f"The prompts of `{name}` are not included, and there is no file {source}.",
            "Prompts are shared only with `dataset.public: true`, so you need your own copy of "
            f"the file. Name it with --set {shlex.quote(f'{key}=PATH')}. "
            f"It is checked by its hash: its sha256 must be {dataset.sha256}.",
        )


def _with_defaults(dataset: Dataset, sha256: str) -> Dataset:
    """A file with a built-in dataset's hash is that dataset, whatever its name."""
    defaults = {"sha256": sha256, "template": "{text}"}
    if builtin := builtin_with_hash(sha256):
        defaults.update(name=builtin.name, column=builtin.column, template=builtin.template)
    return Dataset(**{**defaults, **dataset.model_dump(exclude_none=True)})


def _find(source: str, hub: Hub) -> Path:
    if source in BUILTINS:
        return builtin_file(BUILTINS[source], hub.offline)
    if file := hub_file(source):
        return hub.dataset_file(file.repository, file.revision, file.name)
    if "://" in source:
        fix = "Download the file, or write hf://datasets/OWNER/NAME/FILE for one on the hub."
        raise Unresolved("dataset-missing", f"{source} is not a hub dataset file.", fix)
    if not Path(source).is_file():
        meant = closest(Path(source).name.lower(), BUILTINS)
        fix = (
            "Give a path relative to the recipe, or hf://datasets/OWNER/NAME/FILE. "
            f"The built-in datasets are {', '.join(BUILTINS)}."
        )
        message = f"There is no dataset file {source}."
        raise Unresolved("dataset-missing", message, f"Did you mean `{meant}`?" if meant else fix)
    return Path(source)
