"""Stage 2: the target's own responses, to the very requests that `apply` would send."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from specctl.common.errors import SpecctlError
from specctl.common.files import replacing
from specctl.common.progress import count, duration, log, status
from specctl.datasets.stored import read_prompts
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer
from specctl.experiment.workload import Workload
from specctl.measure.bodies import request_bodies
from specctl.measure.client import Client
from specctl.planning.command import serve_command
from specctl.recipe.train import FEWEST_PROMPTS
from specctl.train.commands import RESPONSES_FILE
from specctl.train.processes import Running, served
from specctl.train.prompts import TRAINING_FILE
from specctl.train.resources import Resources
from specctl.train.stages import PROMPTS, RESPONSES, Facts

PART = 512  # prompts that are saved together, and so the most that an interruption loses

_REFUSED = 400  # the HTTP status, as for a prompt that leaves no room for max_tokens


def run(resources: Resources) -> Facts:
    design = resources.design
    folder = design.stages[RESPONSES].folder
    prompts = read_prompts(design.stages[PROMPTS].folder / TRAINING_FILE)
    parts = {start: folder / "parts" / f"{start}.jsonl" for start in range(0, len(prompts), PART)}
    if missing := {start: part for start, part in parts.items() if not part.exists()}:
        with resources.claimed(resources.engine_gpus) as gpus:
            command = serve_command(design.plain)
            program = resources.vllm("The server", command, folder / "server.log", gpus)
            with served(program, resources.options.timeouts.boot) as server:
                for start, part in missing.items():
                    _answer_part(resources, server, prompts, start, part)
    rows, tokens, response_tokens = _join(list(parts.values()), folder / RESPONSES_FILE)
    shutil.rmtree(folder / "parts")
    if rows < FEWEST_PROMPTS:
        message = f"The server answered {rows} of {count(len(prompts), 'prompt')}."
        raise SpecctlError(message, "Lower load.max_tokens, or raise max_model_len under `serve`.")
    return {
        "rows": rows,
        "refused": len(prompts) - rows,
        "tokens": tokens,
        "response_tokens": response_tokens,
        "engine": design.lock.image or f"vLLM {design.variant.engine.version}",
    }


def _answer_part(
    resources: Resources, server: Running, prompts: Sequence[Request], start: int, part: Path
) -> None:
    def watch(client: Client) -> None:
        status(f"responses: {start + client.answered} of {len(prompts)}")
        server.require_alive()
        if (silence := client.silence) > resources.options.timeouts.stall:
            raise server.failure(f"sent nothing for {duration(silence)} (--stall-timeout)")

    bodies = _bodies(resources.design.workloads, prompts[start : start + PART], start // PART)
    with Client(server.socket, watch) as client:
        answers = client.chat(bodies, resources.design.train.concurrency)
    errors = [answer.error for answer in answers if answer.error]
    first = "" if resources.design.lock.private or not errors else f" ({errors[0]})"
    if any(answer.error and answer.status != _REFUSED for answer in answers):
        raise server.failure(f"failed {count(len(errors), 'request')}{first}")
    if errors:
        log.warning(
            "  specctl left out %s that the server refused%s.", count(len(errors), "prompt"), first
        )
    answered = [answer for answer in answers if not answer.error and answer.tokens]
    if not all(answer.prompt_ids and answer.token_ids for answer in answered):
        raise SpecctlError("The server does not return token ids.", "Use vLLM 0.10.2 or later.")
    with replacing(part) as file:
        file.writelines(map(_row, answered))
    server.server.log()
    log.info("  %d of %d prompts answered", start + len(answers), len(prompts))


def _bodies(workloads: Sequence[Workload], prompts: Sequence[Request], part: int) -> list[bytes]:
    """Several temperatures take turns."""
    each = [request_bodies(workload, prompts, part) for workload in workloads]
    return [each[index % len(each)][index] for index in range(len(prompts))]


def _row(answer: Answer) -> bytes:
    """The server's own token ids, so that no template is rendered a second time."""
    mask = [0] * len(answer.prompt_ids) + [1] * len(answer.token_ids)
    row = {"input_ids": [*answer.prompt_ids, *answer.token_ids], "loss_mask": mask}
    return json.dumps(row, separators=(",", ":")).encode() + b"\n"


def _join(parts: Sequence[Path], whole: Path) -> tuple[int, int, int]:
    rows = tokens = response_tokens = 0
    with replacing(whole) as file:
        for line in (line for part in parts for line in part.read_bytes().splitlines(True)):
            mask = json.loads(line)["loss_mask"]
            rows, tokens, response_tokens = (
                rows + 1,
                tokens + len(mask),
                response_tokens + sum(mask),
            )
            file.write(line)
    return rows, tokens, response_tokens
