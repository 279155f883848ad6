"""Commits, metadata and weights of hub repositories, from the cache where it can serve."""

import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from specctl.common import limits, paths
from specctl.common.files import hash_data, read_cached, write_cached
from specctl.common.progress import log
from specctl.common.unresolved import Offline, Unreachable, Unresolved
from specctl.lock.metadata import CONFIG, INDEX, read_folder, read_json
from specctl.methods.checkpoint import Checkpoint, as_mapping

_COMMIT = re.compile(r"[0-9a-f]{40}")
_REPOSITORY = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_SUBFOLDER = re.compile(r"\w[\w.=+-]{0,95}(/\w[\w.=+-]{0,95}){0,7}", re.ASCII)
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})(\.\w+)")
_PICKLED_INDEX = "pytorch_model.bin.index.json"
# Part of a cache entry's key. Raise it when more is read or downloaded, to renew what is cached.
_EDITION = "3"


def split_revision(reference: str) -> tuple[str, str]:
    repository, _, revision = reference.partition("@")
    return repository, revision or "main"


def split_subfolder(name: str) -> tuple[str, str]:
    """`OWNER/NAME/SUBFOLDER` as the repository and the subfolder, which may be empty."""
    parts = name.split("/", 2)
    if len(parts) == 3 and is_subfolder(parts[2]):
        return "/".join(parts[:2]), parts[2]
    return name, ""


def is_subfolder(path: str) -> bool:
    """Whether it stays inside a checkpoint, and means the same as a download pattern."""
    return bool(_SUBFOLDER.fullmatch(path))


def _folder_of(name: str, commit: str) -> Path:
    """Where a repository, or a subfolder of one, is or would be on this machine."""
    repository, subfolder = split_subfolder(name)
    return _snapshot(repository, commit) / subfolder


def is_commit(revision: str) -> bool:
    return bool(_COMMIT.fullmatch(revision))


def offline_by_environment() -> bool:
    value = _first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
    return value.lower() in ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Hub:
    """`hub_client` is imported only on a cache miss: it takes longer than all of `validate`."""

    offline: bool = False
    trust_for: float = 0  # seconds for which a branch's cached commit is taken as current

    def commit(self, repository: str, revision: str, kind: str = "model") -> str:
        if not _REPOSITORY.fullmatch(repository) or ".." in repository:
            fix = "Write OWNER/NAME, or start a folder with ./ (relative to the recipe) or /."
            message = f"`{repository}` is not a valid Hugging Face repository id."
            raise Unresolved("repo-missing", message, fix)
        if is_commit(revision):
            return revision
        entry = _entry("commit", kind, repository, revision)
        known, seen_at = read_cached(entry) or (None, 0)
        if known and (self.offline or time.time() - seen_at < self.trust_for):
            return str(known)
        if self.offline and (downloaded := _downloaded_commit(repository, revision, kind)):
            return downloaded
        self._require_online(repository)
        from specctl.lock import hub_client

        commit = hub_client.commit(repository, revision, kind)
        write_cached(entry, [commit, time.time()])
        return commit

    def checkpoint(self, name: str, commit: str) -> Checkpoint:
        """`name` is a repository, or a subfolder of one."""
        entry, folder = _entry("checkpoint", name, commit, _EDITION), _folder_of(name, commit)
        if known := read_cached(entry):
            return Checkpoint(**known)
        if self.offline and (folder / CONFIG).is_file():
            return read_folder(folder)
        self._require_online(name)
        from specctl.lock import hub_client

        repository, subfolder = split_subfolder(name)
        checkpoint = hub_client.checkpoint(repository, commit, subfolder)
        write_cached(entry, asdict(checkpoint))
        return checkpoint

    def weights(self, name: str, commit: str) -> Path:
        """The folder that holds the checkpoint at that commit, downloaded if need be."""
        entry, folder = _entry("files", name, commit, _EDITION), _folder_of(name, commit)
        files = read_cached(entry) or []
        if files and all((folder / file).is_file() for file in files):
            return folder
        repository, subfolder = split_subfolder(name)
        try:
            self._require_online(name)
            from specctl.lock import hub_client

            files = hub_client.files_to_load(repository, commit, subfolder)
            write_cached(entry, files)  # First, so that a download that breaks off is known as one.
            return hub_client.download(repository, commit, subfolder, files)
        except Unreachable as failure:
            if not (missing := _missing(folder, files)):
                if not self.offline:
                    log.warning("The hub cannot be reached, so the cached %s is used.", name)
                return folder
            if not self.offline:
                raise
            message = f"The weights of `{name}` are not cached"
            message += f" completely: {missing[0]} is missing." if folder.is_dir() else "."
            raise Unreachable("unchecked", message, str(failure.fix)) from None

    def is_open_dataset(self, repository: str) -> bool:
        """Whether anyone may read it. It is not, for as long as the hub cannot be asked."""
        entry = _entry("open", repository)
        if (known := read_cached(entry)) is None and not self.offline:
            from specctl.lock import hub_client

            with suppress(Unresolved):
                write_cached(entry, known := hub_client.is_open_dataset(repository))
        return bool(known)

    def dataset_file(self, repository: str, commit: str, name: str) -> Path:
        file = _snapshot(repository, commit, "dataset") / name
        if file.is_file():
            return file
        self._require_online(f"{repository}/{name}")
        from specctl.lock import hub_client

        return hub_client.dataset_file(repository, commit, name)

    def _require_online(self, name: str) -> None:
        if self.offline:
            raise Offline(f"`{name}`")


def _missing(folder: Path, listed: list[str]) -> list[str]:
    """What a snapshot lacks, which any tool may have downloaded, wholly or in part."""
    there = {file.name for file in folder.glob("*") if file.is_file()}
    weights = {name for name in there if name.endswith(".safetensors")}
    index = INDEX if weights or INDEX in there else _PICKLED_INDEX
    weights = weights or {name for name in there if name.endswith((".bin", ".pt", ".gguf"))}
    wanted = {CONFIG, *(name for name in listed if not name.endswith((".md", ".gitattributes")))}
    if index in there:
        shards = read_json(folder / index, limits.TENSOR_LIST_BYTES).get("weight_map")
        wanted |= set(map(str, as_mapping(shards).values()))
    else:
        for stem, last, suffix in (m.groups() for m in map(_SHARD.fullmatch, weights) if m):
            wanted |= {f"{stem}-{n + 1:05}-of-{last}{suffix}" for n in range(int(last))}
    missing = sorted(name for name in wanted if not (folder / name).is_file())
    return missing or ([] if weights else ["a file of weights"])


def _first_set(*variables: str) -> str:
    """huggingface_hub honours the older names too."""
    return next(filter(None, map(os.environ.get, variables)), "")


def _entry(*key: str) -> Path:
    return paths.cache() / "hub" / hash_data([os.environ.get("HF_ENDPOINT"), *key])


def _repository_cache(repository: str, kind: str) -> Path:
    """Where huggingface_hub keeps a repository; its cache layout is documented and stable."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    chosen = _first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or home / "hub"
    root = Path(os.path.expandvars(chosen)).expanduser().absolute()
    return root / f"{kind}s--{repository.replace('/', '--')}"


def _snapshot(repository: str, commit: str, kind: str = "model") -> Path:
    return _repository_cache(repository, kind) / "snapshots" / commit


def _downloaded_commit(repository: str, revision: str, kind: str) -> str | None:
    ref = _repository_cache(repository, kind) / "refs" / revision
    commit = ref.read_text().strip() if ".." not in revision and ref.is_file() else ""
    return commit if is_commit(commit) else None
