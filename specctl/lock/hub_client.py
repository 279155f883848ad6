"""Calls to the Hugging Face hub, with each way of failing told apart."""

import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import httpx2
from huggingface_hub import HfApi, errors, hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from specctl.common.progress import log
from specctl.common.secrets import redact
from specctl.common.unresolved import Unreachable, Unresolved
from specctl.lock.metadata import (
    CONFIG,
    INDEX,
    Shapes,
    read_checkpoint,
    read_json,
    require_within,
    weight_files,
)
from specctl.methods.checkpoint import Checkpoint

_TIMEOUT = 20
_OTHER_FORMATS = (".onnx", ".onnx_data", ".gguf", ".h5", ".msgpack", ".ot", ".tflite")
_PICKLED_WEIGHTS = (".bin", ".pt", ".pth")
_READ_BESIDE_WEIGHTS = ("mask_embedding.pt",)  # Without it, a DFlash draft is silently worse.
_SECOND_COPIES = ("original/", "onnx/", "metal/", "runs/")


def commit(repository: str, revision: str, kind: str) -> str:
    with _explained(repository, revision):
        info = HfApi().repo_info(repository, revision=revision, repo_type=kind, timeout=_TIMEOUT)
        return str(info.sha)


def is_open_dataset(repository: str) -> bool:
    with _explained(repository, "main"):
        info = HfApi().dataset_info(repository, timeout=_TIMEOUT)
        return not (info.private or info.gated)


def checkpoint(repository: str, commit: str, subfolder: str = "") -> Checkpoint:
    prefix = f"{subfolder}/" if subfolder else ""

    def fetch(name: str, limit: int) -> dict[str, object]:
        require_within(f"{prefix}{name} of `{repository}`", sizes[name], limit)
        with disable_progress_bars():
            file = hf_hub_download(repository, prefix + name, revision=commit)
        return read_json(Path(file), limit)

    def header(name: str) -> Shapes:
        # Each header takes a request, so a sharded checkpoint is known by its index alone.
        return {} if INDEX in sizes else _header(repository, commit, prefix + name)

    with _explained(repository, commit):
        everything = _file_sizes(repository, commit)
        sizes = _under(prefix, everything)
        if CONFIG not in sizes:
            raise _no_config(repository, prefix, _with_config(everything))
        return read_checkpoint(sizes, fetch, header, _with_config(sizes))


def files_to_load(repository: str, commit: str, subfolder: str) -> list[str]:
    """What vLLM loads, without the copies in other formats that repositories carry."""
    with _explained(repository, commit):
        names = list(_under(f"{subfolder}/" if subfolder else "", _file_sizes(repository, commit)))
    skipped = _OTHER_FORMATS + (_PICKLED_WEIGHTS if weight_files(names) else ())
    return [
        name
        for name in names
        if name in _READ_BESIDE_WEIGHTS
        or not (name.endswith(skipped) or name.startswith(_SECOND_COPIES))
    ]


def download(repository: str, commit: str, subfolder: str, files: list[str]) -> Path:
    patterns = [f"{subfolder}/{name}" if subfolder else name for name in files]
    log.info("Fetching %s@%s", f"{repository}/{subfolder}".rstrip("/"), commit[:12])
    bars = nullcontext() if sys.stderr.isatty() else disable_progress_bars()
    with _explained(repository, commit), bars:
        folder = snapshot_download(repository, revision=commit, allow_patterns=patterns)
    return Path(folder, subfolder)


def dataset_file(repository: str, commit: str, name: str) -> Path:
    with _explained(repository, commit):
        return Path(hf_hub_download(repository, name, revision=commit, repo_type="dataset"))


def _file_sizes(repository: str, commit: str) -> dict[str, int]:
    info = HfApi().model_info(repository, revision=commit, files_metadata=True, timeout=_TIMEOUT)
    return {file.rfilename: file.size or 0 for file in info.siblings or ()}


def _under(prefix: str, sizes: dict[str, int]) -> dict[str, int]:
    return {name[len(prefix) :]: size for name, size in sizes.items() if name.startswith(prefix)}


def _with_config(sizes: dict[str, int]) -> list[str]:
    return sorted(name.rpartition("/")[0] for name in sizes if name.endswith(f"/{CONFIG}"))


def _no_config(repository: str, prefix: str, subfolders: list[str]) -> Unresolved:
    fix = "Name a repository in the transformers or speculators format."
    if subfolders:
        drafts = " or ".join(f"`{repository}/{name}`" for name in subfolders[:5])
        fix = f"If the draft is in a subfolder, write {drafts} as `draft`."
    return Unresolved("checkpoint-unreadable", f"`{repository}` has no {prefix}{CONFIG}.", fix)


def _header(repository: str, commit: str, name: str) -> Shapes:
    try:
        header = HfApi().parse_safetensors_file_metadata(
            repository, name, revision=commit, timeout=_TIMEOUT
        )
        return {tensor: list(info.shape) for tensor, info in header.tensors.items()}
    except (TypeError, AttributeError, RecursionError, struct.error):  # It trusts the header.
        raise ValueError(f"the header of {name} is damaged") from None


@contextmanager
def _explained(repository: str, revision: str) -> Iterator[None]:
    try:
        yield
    except errors.LocalEntryNotFoundError as failure:  # It wraps the real cause.
        raise _explain(failure.__cause__ or failure, repository, revision) from None
    except (httpx2.HTTPError, errors.OfflineModeIsEnabled, ConnectionError) as failure:
        raise _explain(failure, repository, revision) from None
    except (errors.SafetensorsParsingError, ValueError) as failure:
        message = f"specctl cannot read `{repository}`: {redact(str(failure))}"
        raise Unresolved(
            "checkpoint-unreadable",
            message,
            "Check that its files are complete, or name another revision.",
        ) from None
    except RuntimeError as failure:  # All that Xet, the hub's storage client, raises.
        cause = re.sub(r"\?\S+", "", redact(str(failure)).partition("\n")[0])  # A URL is signed.
        fix = "Try again, or set HF_HUB_DISABLE_XET=1 to download over plain HTTP."
        message = f"specctl cannot download `{repository}`: {cause[:300]}"
        raise Unreachable("hub-unreachable", message, fix) from None


def _explain(failure: BaseException, repository: str, revision: str) -> Unresolved:
    if isinstance(failure, errors.GatedRepoError):
        message = f"`{repository}` is gated, and you do not have access to it."
        fix = f"Accept its terms at https://huggingface.co/{repository}, then set HF_TOKEN."
        return Unresolved("repo-gated", message, fix)
    if isinstance(failure, errors.RevisionNotFoundError):
        fix = "Name one that it has. To renew a pinned commit, run `specctl lock RECIPE --update`."
        return Unresolved("revision-missing", f"`{repository}` has no revision `{revision}`.", fix)
    if isinstance(failure, errors.RepositoryNotFoundError):
        fix = "Check the spelling. If it is private, set HF_TOKEN. Start a folder with ./ or /."
        return Unresolved("repo-missing", f"The hub has no repository `{repository}`.", fix)
    if isinstance(failure, errors.EntryNotFoundError) and isinstance(failure, httpx2.HTTPError):
        return Unresolved("file-missing", f"`{repository}` has no such file.", "Check its name.")
    status = failure.response.status_code if isinstance(failure, errors.HfHubHTTPError) else None
    if status == 429:
        message = f"`{repository}` could not be read, because the hub's rate limit was reached."
        fix = "Wait a few minutes, set HF_TOKEN for a higher limit, or use --offline."
        return Unreachable("hub-rate-limited", message, fix)
    if status in (401, 403):
        message = f"The hub denied access to `{repository}` (HTTP {status})."
        fix = "Check HF_TOKEN and its permissions, and any proxy or mirror in between."
        return Unreachable("hub-denied", message, fix)
    cause = f"HTTP {status}" if status else redact(str(failure)).partition("\n")[0]
    fix = "Check the network and HF_ENDPOINT, or use --offline to work from the cache."
    return Unreachable(
        "hub-unreachable", f"specctl cannot reach the hub for `{repository}`: {cause}", fix
    )
