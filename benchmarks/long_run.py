"""Each result of `apply` against a long run of the same server, by an independent client.

    python -m benchmarks.long_run SERVERS RECIPE [SECONDS]

SERVERS is a folder of `benchmarks.warm_servers`. At a concurrency, the client follows specctl's
trial at once, since a shared host's speed can change within minutes. At the highest rate, it sends
`max_rate` after the run, and counts misses. The checks on answers are left out: they are not timed.
"""

import asyncio
import json
import sys
import uuid
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

from benchmarks import plain_client
from benchmarks.warm_servers import borrow, home_of
from specctl.analysis.results import assess
from specctl.measure.bodies import Bodies
from specctl.planning.command import SOCKET
from specctl.record.folder import RunFolder
from specctl.runner.boot.carry_out import Attempt
from specctl.runner.boot.trial import Trial, prompts_for
from specctl.runner.runs.lookup import find_run


def conversations(prompts, workload):
    """The run's prompts with its first pass's seeds, so that sampled answers are alike too.

    The first lap through a log is sent as it is. All else gets a salt for each lap, since the
    server has seen it before.
    """
    bodies, salt = Bodies(workload, prompts_for(prompts, workload), 1), uuid.uuid4().hex

    def conversation(number):
        lap, turns = number // len(bodies.conversations), bodies.turns_of(number)
        shared = {} if workload.shares_prefixes else {"cache_salt": f"{salt}{lap}"}
        own = [json.loads(bodies(index)) for index in turns]
        ours = ("cache_salt", "return_token_ids")
        return [{key: body[key] for key in body.keys() - ours} | shared for body in own]

    return conversation


def trials_of(run):
    lock = run.lock()
    return assess(run.measurements(), lock.waive, lock.slo, lock.cost)


def keep(servers, trial, answers):
    print(f"{trial.setting.label}, {trial.workload.label}", flush=True)
    Path(servers, f"{trial.id}.json").write_text(json.dumps(list(map(asdict, answers))))


def at_concurrency(servers, trial, conversation, seconds):
    users, socket = trial.workload.concurrency, home_of(servers, trial.boots[0].boot.argv) / SOCKET
    answers = asyncio.run(plain_client.closed_loop(socket, conversation, users, seconds))
    keep(servers, trial, answers)
    theirs = users * sum(a.tokens for a in answers) / sum(a.last - a.sent for a in answers)
    ours, own = trial.result.tokens_per_s, trial.load.standing(trial.samples).requests
    tokens, _, latency = map(sum, zip(*own[: len(answers)], strict=True))
    print(
        f"  {ours:.0f} tokens/s against {theirs:.0f} in {len(answers)} requests: "
        f"{ours / theirs - 1:+.1%}, or {users * tokens / latency / theirs - 1:+.1%} on the same "
        "prompts",
        flush=True,
    )


def at_the_highest_rate(servers, trial, conversation, seconds):
    rate, slo = trial.result.max_rate, trial.workload.slo
    socket = home_of(servers, trial.boots[0].boot.argv) / SOCKET
    answers = asyncio.run(plain_client.open_loop(socket, conversation, rate, seconds))
    keep(servers, trial, answers)
    met = [all(getattr(a, name) <= limit for name, limit in slo.limits.items()) for a in answers]
    print(f"  {sum(met) / len(met):.1%} of {len(met)} requests at {rate:.1f}/s met: {slo.label}")


def main(servers, recipe, seconds=60):
    def finish_and_check(attempt, left, outcome, finish=Attempt._finish):
        finish(attempt, left, outcome)
        invocation, workload = attempt.invocation, outcome.workload
        if outcome.ok and workload.concurrency:
            measurements = RunFolder(invocation.run).measurements()
            own = (m for m in measurements if m.boot.id == attempt.record.id)
            (trial,) = assess(m for m in own if m.outcome.workload.key == workload.key)
            conversation = conversations(invocation.prompts, workload)
            at_concurrency(servers, trial, conversation, float(seconds))

    with (
        patch.object(Attempt, "_finish", finish_and_check),
        patch.object(Trial, "_check", lambda *_: None),
        patch.object(Trial, "_check_large_batch", lambda *_: None),
    ):
        borrow(servers, "apply", recipe, "--fresh", "--set", "load.rounds=1")
    run = find_run("latest")
    for trial in (trial for trial in trials_of(run) if trial.result.max_rate):
        conversation = conversations(run.path, trial.workload)
        at_the_highest_rate(servers, trial, conversation, float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
