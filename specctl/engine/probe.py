"""Have vLLM build the config of each command line in questions.json, as `vllm serve` would,
and then set up a worker without weights where meta_worker.py can.

This file runs under the engine's own Python, never in specctl's process. It adds a line to
answers.jsonl for each question, in order.
"""

from __future__ import annotations

import dis
import importlib
import json
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

QUESTIONS, ANSWERS = "questions.json", "answers.jsonl"
_ACCEPTED = {"verdict": "accepted", "reason": ""}

# What a boot has and this process lacks: weights, a tokenizer, its GPUs, the network.
_ABSENT = re.compile(
    r"tokeniz|safetensors|weight files?|\bweights\b|params\.json|detect config format|"
    r"available GPUs|\bdevices?\b|\bdriver\b|out of memory|failed to be inspected|"
    r"offline mode|huggingface\.co|repo id|shared object",
    re.IGNORECASE,
)

# The meta device has no kernels and no values, so only these parts of a worker are believed.
_JUDGES_WITHOUT_A_GPU = re.compile(
    r"vllm\.(config|platforms|models|model_executor\.models|v1\.attention|v1\.core"
    r"|v1\.worker\.gpu\.(spec_decode|model_runner|cudagraph_utils|attn_utils))\b"
)
# What only the checkpoint's tensors settle, and libraries that may need a GPU to be imported.
_ABSENT_ON_META = re.compile(
    r"checkpoint|embed|lm.head|\bd2t\b|\bmeta\b|\bloaded\b|import|install|dependenc|available",
    re.IGNORECASE,
)
# meta_worker.py relies on vLLM's internals, and is tested on ROCm with this release.
_META_WORKER_SINCE = (0, 36)
_WORKER_SECONDS = 120


class ParserRefusal(Exception):
    pass


def main(arguments: list[str]) -> None:
    """Python reads some variables as it starts, and vLLM others as it is imported. So this process
    starts over under the first question's, and again where it refuses a question that has others.
    """
    questions = json.loads(Path(QUESTIONS).read_text())
    if not arguments:
        _start_over(0, dict(os.environ), questions[0]["env"])
    first, shadowed = json.loads(arguments[0])
    imported_under = questions[first]["env"]
    inherited = {k: v for k, v in os.environ.items() if k not in imported_under} | shadowed
    vllm = _Vllm()
    added = {k: v for k, v in os.environ.items() if k not in inherited and k not in imported_under}
    explained: dict[str, Any] = {}

    def answer(question: dict[str, Any]) -> dict[str, Any]:
        _set_env({**inherited, **added, **question["env"]})
        return vllm.answer(question["argv"])

    for index, question in enumerate(questions[first:], first):
        said = answer(question)
        if said["verdict"] == "refused":
            if question["env"] != imported_under:
                _start_over(index, inherited, question["env"])
            if said["reason"] not in explained:
                without = question["without"].items()
                explained[said["reason"]] = [k for k, q in without if not answer(q)["reason"]]
            said["cures"] = explained[said["reason"]]
        with Path(ANSWERS).open("a") as answers:
            print(json.dumps(said), file=answers)
    os._exit(0)  # Unloading torch takes seconds.


def _start_over(index: int, inherited: dict[str, str], env: dict[str, str]) -> NoReturn:
    state = json.dumps([index, {name: inherited[name] for name in env.keys() & inherited}])
    os.execve(sys.executable, [sys.executable, __file__, state], inherited | env)


class _Vllm:
    def __init__(self) -> None:
        self.serve = importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
        self.arguments = importlib.import_module("vllm.engine.arg_utils")
        self.usage = importlib.import_module("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER
        self.arguments.FlexibleArgumentParser.error = _refuse
        self.server = importlib.import_module("vllm.entrypoints.openai.api_server")
        release = tuple(map(int, re.findall(r"\d+", sys.modules["vllm"].__version__)[:2]))
        platform = importlib.import_module("vllm.platforms").current_platform
        self.sets_up_workers = release >= _META_WORKER_SINCE and platform.is_rocm()
        # vLLM would import itself again in a new process for each model class that it inspects,
        # only to keep CUDA out of a process that may start workers. It caches the result for boots.
        with suppress(ImportError):
            registry = importlib.import_module("vllm.model_executor.models.registry")
            vars(registry)["_run_in_subprocess"] = lambda inspect: inspect()

    def answer(self, argv: list[str]) -> dict[str, Any]:
        try:
            # A parser of its own: building a config changes the parser's defaults.
            parser = self.arguments.FlexibleArgumentParser()
            self.serve.subparser_init(parser.add_subparsers(dest="subparser"))
        except Exception as failure:
            return {"verdict": "unsure", "reason": _reason(failure)}
        try:
            parsed = parser.parse_args(argv[1:])
            self.serve.validate(parsed)
            if not (parsed.tool_parser_plugin or parsed.reasoning_parser_plugin):
                self.server.validate_api_server_args(parsed)
            parsed.model = parsed.model_tag
            arguments = self.arguments.AsyncEngineArgs.from_cli_args(parsed)
            config = arguments.create_engine_config(self.usage)
        except Exception as failure:
            verdict = "refused" if is_refusal(failure) else "unsure"
            return {"verdict": verdict, "reason": _reason(failure)}
        return _ask_worker(config) if self.sets_up_workers else {**_ACCEPTED}


def _ask_worker(config: Any) -> dict[str, Any]:
    """In a child process, since a worker leaves global state behind."""
    meta_worker = importlib.import_module("meta_worker")
    meta_worker.preload(config)
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(_WORKER_SECONDS)
            os.write(writing, json.dumps(_worker_answer(meta_worker, config)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        said = pipe.read()
    os.waitpid(child, 0)
    return dict(json.loads(said)) if said else _worker_unsure("its process ended")


def _worker_answer(meta_worker: Any, config: Any) -> dict[str, Any]:
    try:
        meta_worker.set_up(config)
    except Exception as failure:
        if is_worker_refusal(failure):
            return {"verdict": "refused", "reason": _reason(failure)}
        return _worker_unsure(f"{type(failure).__name__}: {_reason(failure)}")
    return {**_ACCEPTED}


def _worker_unsure(why: str) -> dict[str, Any]:
    reason = f"it accepts the config, but could not set up a worker without weights ({why})"
    return {"verdict": "unsure", "reason": reason}


def _refuse(_parser: object, message: str) -> NoReturn:
    raise ParserRefusal(message)


def _set_env(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


def is_refusal(failure: BaseException) -> bool:
    """Whether vLLM meant it, for a reason that a boot would have too."""
    if isinstance(failure, ParserRefusal):
        return True
    if (faults := _pydantic_faults(failure)) is not None:
        return all(is_refusal(cause) for _, cause in faults if cause)
    if _ABSENT.search(str(failure)) or _comes_of_a_file(failure):
        return False
    if not (trace := _innermost(failure)):
        return False
    package = _module_of(trace).partition(".")[0]
    if package == "enum":  # A name that is not among its choices.
        return True
    was_raised = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    return was_raised and package in ("vllm", "transformers")


def is_worker_refusal(failure: BaseException) -> bool:
    """Assertions are left out, as many are about a tensor's device."""
    trace = _innermost(failure)
    return (
        isinstance(failure, ValueError | NotImplementedError | RuntimeError)
        and bool(trace and _JUDGES_WITHOUT_A_GPU.match(_module_of(trace)))
        and not _ABSENT_ON_META.search(str(failure))
        and not (failure.__cause__ or failure.__context__)
        and is_refusal(failure)
    )


def _innermost(failure: BaseException) -> TracebackType | None:
    trace = failure.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace


def _module_of(trace: TracebackType) -> str:
    return str(trace.tb_frame.f_globals.get("__name__"))


def _comes_of_a_file(failure: BaseException | None) -> bool:
    return failure is not None and (
        isinstance(failure, OSError) or _comes_of_a_file(failure.__cause__ or failure.__context__)
    )


def _pydantic_faults(failure: Any) -> list[tuple[str, BaseException | None]] | None:
    """Each fault's text, and the exception behind it if vLLM's own code raised one."""
    if not type(failure).__module__.startswith("pydantic_core"):
        return None
    faults = []
    for fault in failure.errors():
        cause = fault.get("ctx", {}).get("error")
        cause = cause if isinstance(cause, BaseException) else None
        parts = (".".join(map(str, fault["loc"])), _reason(cause) if cause else fault["msg"])
        faults.append((": ".join(filter(None, parts)), cause))
    return faults


def _reason(failure: BaseException) -> str:
    faults = _pydantic_faults(failure)
    text = "; ".join(text for text, _ in faults) if faults else str(failure)
    return " ".join(text.split()) or type(failure).__name__


if __name__ == "__main__":
    main(sys.argv[1:])
