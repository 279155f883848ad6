"""A fast stand-in for `vllm serve` that fails on request. For fault tests only.

It reads what to do from the JSON file named by SCRIPT. Keys at the top apply to every boot; those
under "n0", "n2", ... apply to the boot with that N (0 is the baseline), those under
"scan" to a boot with the scan's plugin, and those under "adaptive" to adaptive verification.
"""

import json
import math
import os
import random
import signal
import socketserver
import sys
import threading
import time
import zlib
from collections import Counter
from functools import cache
from pathlib import Path
from string import Template

# threaded.py sets LAUNCH, to run this file within a test's own process.
ARGS, ENV, FOLDER = globals().get("LAUNCH") or (sys.argv[1:], os.environ, Path())


def flag(name, default=None):
    return ARGS[ARGS.index(name) + 1] if name in ARGS else default


SPECULATION = json.loads(flag("--speculative-config", "{}"))
N = SPECULATION.get("num_speculative_tokens", 0)
SCRIPT_FILE = Path(ENV["SCRIPT"])
SCRIPT = json.loads(SCRIPT_FILE.read_text())
IS_SCAN = flag("--scheduler-cls") == "specctl_scan.scheduler"
SCRIPT |= SCRIPT.get("scan" if IS_SCAN else f"n{N}", {})
SCRIPT |= SCRIPT.get("adaptive", {}) if SPECULATION.get("enable_adaptive_verification") else {}
COUNTS = Counter()
LOCK = threading.Lock()


def tokens_for(body):
    seed = zlib.crc32(json.dumps(body["messages"]).encode())
    tokens = [(seed + 7 * place) % 1000 for place in range(body["max_tokens"])]
    is_due = COUNTS["chats"] >= SCRIPT.get("diverge_from", 0)
    if is_due and "diverge_at" in SCRIPT and len(tokens) > SCRIPT["diverge_at"]:
        tokens[SCRIPT["diverge_at"]] = 1001 + COUNTS["chats"] % SCRIPT.get("diverge_ways", 1)
        if SCRIPT.get("stuck"):  # The target agrees with the first of them, and with no other.
            tokens[SCRIPT["diverge_at"] + 1 :] = [1500] * len(tokens[SCRIPT["diverge_at"] + 1 :])
    return [] if SCRIPT.get("empty") else tokens


@cache
def logprobs_after(token):
    """Of tokens 0 to 19, likeliest first. Tokens from 20 up are never sampled by right."""
    logits = [-0.7 * rank * (1 + token % 3) for rank in range(20)]
    total = math.log(sum(map(math.exp, logits)))
    return [logit - total for logit in logits]


@cache
def weights_after(token, temperature):
    return [math.exp(logprob / temperature) for logprob in logprobs_after(token)]


def sampled(body):
    """`colder` scales the temperature; `stray` is the share of tokens outside the likeliest."""
    rng, tokens = random.Random(body["seed"]), [body["prompt"][-1]]
    temperature = body["temperature"] * SCRIPT.get("colder", 1)
    for _ in range(body["max_tokens"]):
        weights = weights_after(tokens[-1], temperature)
        strays = rng.random() < SCRIPT.get("stray", 0)
        tokens.append(500 if strays else rng.choices(range(20), weights)[0])
    return tokens[1:]


@cache
def scores_of(before, token):
    """As JSON, since writing the same figures again and again is most of a sampling test."""
    likeliest = {token: -30.0} | dict(enumerate(logprobs_after(before)))
    return json.dumps({key: {"logprob": value} for key, value in likeliest.items()})


def reply_to(body):
    """`replies` maps a part of the last message to the deltas of its answer, a token each."""
    asked = body["messages"][-1]["content"] or ""
    return next(
        (deltas for part, deltas in SCRIPT.get("replies", {}).items() if part in asked), None
    )


def steps_of(tokens):
    """Each draft is accepted up to the script's `accept`, but every fourth one not at all."""
    steps = []
    while tokens:
        accepted = min(N, SCRIPT.get("accept", 2)) if len(steps) % 4 != 3 else 0
        steps.append(tokens[: accepted + 1])
        tokens = tokens[accepted + 1 :]
    return steps


def is_held_back():
    """`waits_for` names a file beside the script, such as the `booted-n2` that a boot leaves."""
    return "waits_for" in SCRIPT and not SCRIPT_FILE.with_name(SCRIPT["waits_for"]).exists()


def act_as_plugin(body):
    global N
    assert (FOLDER / flag("--tool-parser-plugin")).is_file()
    if not SCRIPT.get("ignore_plugin"):
        N = body.get("vllm_xargs", {}).get("specctl_n", N)
    step = {"n": N, "tokens": N + 1, "total": 10, "verify": 7, "sample": 1, "draft": N / 4}
    with (FOLDER / "steps.jsonl").open("a") as steps:
        steps.write(json.dumps(step) + "\n")


def crash():
    print("(EngineCore pid=1) RuntimeError: HIP error: invalid device function", flush=True)
    os._exit(1)


class Handler(socketserver.StreamRequestHandler):
    """One HTTP/1.0 request. Importing http.server would double the cost of each boot."""

    def handle(self):
        if not (request := self.rfile.readline().decode().split()):
            return
        lines = iter(lambda: self.rfile.readline().decode().strip(), "")
        self.headers = {k.title(): v for k, _, v in (line.partition(": ") for line in lines)}
        self.path = request[1]
        getattr(self, f"do_{request[0]}")()

    def reply(self, body, status=200):
        text = body if isinstance(body, str) else json.dumps(body)
        self.wfile.write(f"HTTP/1.0 {status} \r\n\r\n{text}".encode())

    def do_GET(self):
        if self.path == "/metrics" and "metrics_status" in SCRIPT:
            self.reply("busy", SCRIPT["metrics_status"])
        elif self.path == "/metrics":
            self.reply("".join(f"vllm:{k} {v}\n" for k, v in COUNTS.copy().items() if "_" in k))
        else:
            self.reply({"version": SCRIPT.get("version", "0.32.0")})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == SCRIPT.get("crash_on"):
            crash()
        elif self.path == "/v1/chat/completions":
            self.chat(body)
        elif body.get("stream"):
            self.chat(body | {"messages": [{"role": "user", "content": "Go on."}]})
        elif self.path == "/tokenize":
            self.reply({"count": SCRIPT.get("prompt_tokens", 3), "max_model_len": 4096})
        elif self.path == "/detokenize":
            self.reply({"prompt": " ".join(f"w{token}" for token in body["tokens"])})
        elif self.path == "/v1/completions" and body["temperature"]:
            time.sleep(SCRIPT.get("sampling_seconds", 0))
            self.reply({"choices": [{"token_ids": sampled(body)}]})
        elif "prompt_logprobs" in body and "refuse_scoring" in SCRIPT:
            self.reply({"error": {"message": SCRIPT["refuse_scoring"]}}, 400)
        elif body.get("prompt_logprobs") == 1:
            tops = [
                {1: {"logprob": -1.0}, t: {"logprob": -9.0 if t == 1500 else -1.0}}
                for t in body["prompt"]
            ]
            self.reply({"choices": [{"prompt_logprobs": [None, *tops[1:]]}]})
        elif "prompt_logprobs" in body:
            scores = ",".join(["null", *map(scores_of, body["prompt"], body["prompt"][1:])])
            self.reply(f'{{"choices": [{{"prompt_logprobs": [{scores}]}}]}}')
        elif self.path == "/v1/completions":
            top = {f"token_id:{token}": SCRIPT.get("logprob", -1.0) for token in range(1000)}
            top |= {f"token_id:{token}": -1.0 - SCRIPT.get("gap", 0) for token in range(1001, 1010)}
            top["token_id:1500"] = -9.0
            self.reply({"choices": [{"logprobs": {"top_logprobs": [top]}}]})
        else:
            self.reply({}, 404)

    def chat(self, body):
        with LOCK:
            COUNTS["chats"] += 1
            number = COUNTS["chats"]
            with SCRIPT_FILE.with_name("requests.jsonl").open("a") as seen:
                seen.write(json.dumps(body) + "\n")
        while number == 2 and is_held_back():
            time.sleep(0.02)
        if IS_SCAN:
            act_as_plugin(body)
        if number == SCRIPT.get("crash_at"):
            crash()
        if number == SCRIPT.get("reset_at"):
            COUNTS["generation_tokens_total"] = 0
        if number in SCRIPT.get("compile_at", ()):
            print("Triton kernel JIT compilation during inference: eagle_kernel. This", flush=True)
        if number == SCRIPT.get("refuse_at") or body["messages"][-1] == SCRIPT.get(
            "refuse_message"
        ):
            return self.reply({"error": {"message": f"cannot serve {body['messages']}"}}, 500)
        body.setdefault("max_tokens", SCRIPT.get("context", 64))
        self.reply("")
        if number == SCRIPT.get("error_event_at"):
            return self.event({"error": {"message": f"no good {body['messages'][0]['content']}"}})
        self.event({"choices": [{"delta": {"role": "assistant"}}], "prompt_token_ids": [1, 2, 3]})
        tokens, deltas = tokens_for(body), reply_to(body)
        tokens = tokens[: len(deltas)] if deltas else tokens
        for delta, token in zip(deltas or (), tokens, strict=False):
            self.event({"choices": [{"delta": delta, "token_ids": [token]}]})
        for step in () if deltas else steps_of(tokens):
            if pause := 3600 if number == SCRIPT.get("stall_at") else SCRIPT.get("step_seconds"):
                time.sleep(pause)
            text = "".join(f" w{token}" for token in step)
            self.event({"choices": [{"delta": {"content": text}, "token_ids": step}]})
            if number == SCRIPT.get("cut_at"):
                return None
        self.count(tokens)
        reason = "stop" if deltas and len(deltas) <= body["max_tokens"] else "length"
        self.event({"choices": [{"delta": {}, "finish_reason": reason}]})
        usage = {"completion_tokens": len(tokens) + SCRIPT.get("miscount", 0)}
        self.event({"choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")
        return None

    def event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

    def count(self, tokens):
        with LOCK:
            COUNTS["request_success_total"] += 1 + SCRIPT.get("foreign_requests", 0)
            COUNTS["generation_tokens_total"] += len(tokens)
            for accepted, drafts in Counter(len(s) - 1 for s in steps_of(tokens) if N).items():
                COUNTS["spec_decode_num_drafts_total"] += drafts
                COUNTS["spec_decode_num_draft_tokens_total"] += drafts * N
                claimed = accepted + SCRIPT.get("overcount", 0)
                COUNTS["spec_decode_num_accepted_tokens_total"] += drafts * claimed
                for place in range(N):
                    name = f'spec_decode_num_accepted_tokens_per_pos_total{{position="{place}"}}'
                    COUNTS[name] += drafts * (place < accepted)


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024

    def handle_error(self, *details):
        if not isinstance(sys.exception(), ConnectionError):  # Filling requests are cut off.
            super().handle_error(*details)


def stop_slowly(*_):
    SCRIPT_FILE.with_name("stopping").touch()
    time.sleep(SCRIPT["stop_seconds"])
    SCRIPT_FILE.with_name("stopped").touch()
    os._exit(0)


def announce(pids):
    with SCRIPT_FILE.with_name("boots.jsonl").open("a") as boots:
        seen = {"n": N, "pids": pids, "argv": ARGS, "env": dict(ENV)}
        boots.write(json.dumps(seen) + "\n")
    SCRIPT_FILE.with_name(f"booted-n{N}").touch()
    method = SCRIPT.get("method", SPECULATION.get("method"))
    config = f"SpeculativeConfig(method='{method}', model=None, num_spec_tokens={N})" if N else None
    print(f"Initializing a V1 LLM engine (v0) with config: {config}, dtype=torch.float32, ")
    print(Template(SCRIPT.get("log", "")).safe_substitute(ENV), flush=True)


def main():
    if ARGS == ["--version"]:
        return print(SCRIPT.get("version", "0.32.0"))
    if "stop_seconds" in SCRIPT:
        signal.signal(signal.SIGTERM, stop_slowly)
    # Like vLLM, it has a worker; this one leaves the process group and ignores its parent's end.
    worker = os.posix_spawnp("sleep", ["sleep", "600"], os.environ, setsid=True)
    announce([os.getpid(), worker])
    if "exit" in SCRIPT:
        sys.exit(SCRIPT["exit"])
    time.sleep(SCRIPT.get("boot_seconds", 0))
    return Server(flag("--uds"), Handler).serve_forever()


if __name__ == "__main__":
    main()
