"""Read a checkpoint's config, index and safetensors headers. Never its weights."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from specctl.common import limits
from specctl.common.encoding import decode
from specctl.common.unresolved import Unresolved
from specctl.methods.checkpoint import Checkpoint, as_mapping, positive

CONFIG = "config.json"
_GENERATION = "generation_config.json"
INDEX = "model.safetensors.index.json"
_QUANTIZATION = "hf_quant_config.json"  # ModelOpt's, which vLLM reads if the config states none
_WHOLE = "model.safetensors"

Shapes = Mapping[str, list[int] | None]


def read_folder(folder: Path) -> Checkpoint:
    if not folder.is_dir():
        fix = "Give a path relative to the recipe. For a Hugging Face id, leave out the ./ or /."
        raise Unresolved("folder-missing", f"There is no folder {folder}.", fix)
    sizes = {file.name: file.stat().st_size for file in sorted(folder.iterdir()) if file.is_file()}
    if CONFIG not in sizes:
        fix = f"Name the folder that holds {CONFIG}."
        raise Unresolved("checkpoint-unreadable", f"{folder} has no {CONFIG}.", fix)
    return read_checkpoint(
        sizes,
        lambda name, limit: read_json(folder / name, limit),
        lambda name: _header(folder / name),
        sorted(file.parent.name for file in folder.glob(f"*/{CONFIG}")),
    )


def read_checkpoint(
    sizes: Mapping[str, int],
    read: Callable[[str, int], dict[str, Any]],
    header: Callable[[str], Shapes],
    subfolders: list[str],
) -> Checkpoint:
    """From a folder or a repository, given the sizes of its files and how to read them."""
    config = read(CONFIG, limits.CONFIG_BYTES)
    if _QUANTIZATION in sizes and not Checkpoint(config).quantization:
        config["quantization_config"] = read(_QUANTIZATION, limits.CONFIG_BYTES)
    index = read(INDEX, limits.TENSOR_LIST_BYTES) if INDEX in sizes else {}
    files = weight_files(sizes, index)
    tensors: dict[str, list[int] | None] = dict.fromkeys(as_mapping(index.get("weight_map")))
    for name in files:
        tensors |= header(name)
    total = positive(as_mapping(index.get("metadata")).get("total_size"))
    is_telling = Checkpoint(config).is_telling
    return Checkpoint(
        config,
        {name: tensors[name] for name in filter(is_telling, tensors)} if tensors else None,
        total or sum(sizes[name] for name in files) or None,
        subfolders,
        read(_GENERATION, limits.CONFIG_BYTES) if _GENERATION in sizes else {},
    )


def weight_files(names: Iterable[str], index: Mapping[str, Any] | None = None) -> list[str]:
    """The safetensors files of one copy of the weights; a repository may hold a second."""
    files = [name for name in names if name.endswith(".safetensors") and "/" not in name]
    if index:
        listed = set(map(str, as_mapping(index.get("weight_map")).values()))
        return [name for name in files if name in listed]
    # A name that starts with a dot is the litter that macOS leaves beside each file.
    return [_WHOLE] if _WHOLE in files else [name for name in files if not name.startswith(".")]


def read_json(path: Path, limit: int) -> dict[str, Any]:
    try:
        require_within(str(path), path.stat().st_size, limit)
        return _object(decode(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as failure:
        raise _unreadable(path, failure) from None


def require_within(what: str, size: int, limit: int) -> None:
    if size > limit:
        message = (
            f"The size of {what} is {limits.size(size)}, which is over the limit of "
            f"{limits.size(limit)}."
        )
        raise Unresolved("limit-exceeded", message, "Check that this is a model checkpoint.")


def _header(path: Path) -> Shapes:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length > path.stat().st_size:
                raise ValueError("the file is truncated, or is a Git LFS pointer")
            require_within(f"the header of {path}", length, limits.TENSOR_LIST_BYTES)
            header = _object(file.read(length).decode())
        header.pop("__metadata__", None)
        return {name: [int(size) for size in entry["shape"]] for name, entry in header.items()}
    except (OSError, ValueError, TypeError, KeyError, RecursionError, OverflowError) as failure:
        raise _unreadable(path, failure) from None


def _object(text: str) -> dict[str, Any]:
    data = json.loads(text)
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def _unreadable(path: Path, failure: Exception) -> Unresolved:
    message = f"specctl cannot read {path}: {failure}"
    return Unresolved("checkpoint-unreadable", message, "Download or write the file again.")
