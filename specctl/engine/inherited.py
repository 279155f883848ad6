"""What an installed vLLM gets of the shell's variables.

A variable is counted in a result's identity, or only says where things are, or is not passed on.
So one that is missing from these lists cannot change a result unseen.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from specctl.common import secrets
from specctl.engine.installed import wrapper_text

_COUNTED = re.compile(
    r"(VLLM|HIP\w*|HSA|ROC\w+|AMD\w*|GPU|AITER|MIOPEN|CK|TENSILE|HCC|MORI|FLYDSL|DEBUG_CLR|"
    r"CU(DA|BLAS|DNN|TLASS|TE|PY)\w*|NV(IDIA|CC|SHMEM|TE|PL)|FLASH\w*|DG|DEEP_?GEMM|"
    r"[NR]CCL|MSCCL\w*|GLOO|UCX|FI|NIXL|RAY|LMCACHE|MOONCAKE|RUNAI|"
    r"(PY)?TORCH\w*|ATEN|TRITON|TILELANG|LLVM|MLIR|(ONE)?DNNL?|NUMBA|"
    r"G?OMP|MKL|KMP|OPENBLAS|BLIS|ZENDNN|RAYON|(TC)?MALLOC|GLIBC|LD|"
    r"TOKENIZERS|TRANSFORMERS|SAFETENSORS|TIKTOKEN|XGRAMMAR|OUTLINES)_\w+|"
    r"\w+_(ROCM|HIP|CUDA|CUDNN|TRITON)(_\w+)?|PYTHON\w+|CC|CXX|(C|CXX|CPP|LD)FLAGS|"
    r"(C|C_INCLUDE_|CPLUS_INCLUDE_|LIBRARY_)PATH|MAX_JOBS|OPTIMIZE_EPILOGUE"
)
_PLUMBING = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|HOSTNAME|TMP|TMPDIR|TEMP|TZ|LANG|VIRTUAL_ENV|MODULE\w+|"
    r"(LC|XDG|CONDA|LMOD|SLURM|DOCKER|HF|HUGGING_?FACE|MODELSCOPE|AWS|S3|AZURE|GOOGLE|SSL)_\w+|"
    r"\w+_CA_BUNDLE|(?i:\w+_proxy)|BASH_FUNC_(module|ml|_module_raw)%%"
)
# Apptainer hands these to an image.
_FOR_APPTAINER = re.compile(r"(APPTAINER|SINGULARITY)(ENV_\w+|_BIND(PATH)?|_MOUNT|_OVERLAY)")
# Of the counted ones, those that describe an installation, and that nobody chose for a server.
_OF_THE_INSTALLATION = re.compile(
    r"(\w+_)?(C|PYTHON)?PATH|\w+_(HOME|DIR|ROOT|VISIBLE_DEVICES)|NV_\w+|PYTHON\w+|CC|CXX|"
    r"NVIDIA_(REQUIRE_\w+|PRODUCT_NAME|DRIVER_CAPABILITIES)|(CUDA|NCCL|ROCM)_VERSION|\w+_ARCH(_LIST)?"
)
# These choose the code that an installation loads, and mean nothing to another engine.
_LOADER_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
# These tune math libraries for this machine's CPU.
_OF_THE_CPU = re.compile(r"(OPENBLAS|NVPL|MKL|BLIS|ZENDNN|(ONE)?DNNL?|ATEN_CPU)_\w+")
# The server would demand the first from us, and has no use for the others.
_NEVER = ("VLLM_API_KEY", "MLFLOW_")


def passed_on(program: Path) -> dict[str, str]:
    named = _named_in([program])
    return {
        name: value
        for name, value in allowed().items()
        if name in named or _COUNTED.fullmatch(name) or _PLUMBING.fullmatch(name)
    }


def allowed() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NEVER)}


def counted(programs: Iterable[Path] = ()) -> dict[str, str]:
    """What is passed on and can change a result. A secret cannot, and is never recorded."""
    named = _named_in(programs)
    return {
        name: value
        for name, value in sorted(allowed().items())
        if (_COUNTED.fullmatch(name) or (name in named and not _PLUMBING.fullmatch(name)))
        and not secrets.is_secret(name, value)
    }


def counted_for_apptainer() -> dict[str, str]:
    given = {name: value for name, value in os.environ.items() if _FOR_APPTAINER.fullmatch(name)}
    return {name: value for name, value in given.items() if not secrets.is_secret(name, value)}


def is_counted(name: str) -> bool:
    return bool(_COUNTED.fullmatch(name))


def for_deployment(variables: Mapping[str, str], same_engine: bool) -> dict[str, str]:
    """Of the variables that an installed engine inherited, those that a deployment needs too."""
    return {
        name: value
        for name, value in variables.items()
        if (same_engine if name in _LOADER_PATHS else not _OF_THE_INSTALLATION.fullmatch(name))
        and not _FOR_APPTAINER.fullmatch(name)
    }


def is_for_this_cpu(name: str) -> bool:
    return bool(_OF_THE_CPU.fullmatch(name))


def inside_apptainer(variables: Mapping[str, str]) -> dict[str, str]:
    """What Apptainer passes to an image, by the names that they have inside it."""
    return {
        name.partition("ENV_")[2]: value
        for name, value in variables.items()
        if _FOR_APPTAINER.fullmatch(name) and "ENV_" in name
    }


def is_apptainer_mount(name: str) -> bool:
    return bool(_FOR_APPTAINER.fullmatch(name)) and "ENV_" not in name


def _named_in(programs: Iterable[Path]) -> set[str]:
    """A wrapper script gets the variables that its text names."""
    names: set[bytes] = set()
    for program in programs:
        with suppress(OSError):
            text = wrapper_text(program)
            names.update(re.findall(rb"\b[A-Z][A-Z0-9_]+\b", text))
            names.update(re.findall(rb"\$\{?([A-Za-z]\w*)", text))
    return {name.decode() for name in names}
