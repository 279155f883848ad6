"""Each result of `apply` against a long run of the same server, by an independent client.

    python -m benchmarks.long_run SERVERS RECIPE [SECONDS]

SERVERS is a folder of `benchmarks.warm_servers`. At a concurrency, the client follows specctl's
trial at once, since a shared host's speed can change within minutes. It sends only ordinary chat
requests, and in a batch it waits until even the longest answer has had time to end. At the highest
rate, it sends `max_rate` after the run, and counts misses.
"""

import asyncio
import json
import sys
import uuid
from collections import defaultdict
from dataclasses import asdict
from itertools import count
from pathlib import Path
from unittest.mock import patch

from benchmarks import plain_client
from benchmarks.warm_servers import borrow, home_of
from specctl.analysis.results import assess
from specctl.loads.sampling import drawn
from specctl.measure.bodies import Bodies
from specctl.planning.command import SOCKET
from specctl.record.folder import RunFolder
from specctl.runner.boot.carry_out import Attempt
from specctl.runner.boot.trial import prompts_for
from specctl.runner.runs.lookup import find_run

FEWEST_IN_A_BATCH, LEAD_IN_ALONE = 16, 128  # requests; tokens
NUMBERS = defaultdict(count)  # by server, which must not be sent the same lap twice


def conversations(prompts, trial, socket):
    """The prompts of the trial's first pass with its seeds, so that sampled answers are alike too.

    A log is sent with no cache salt, and its first lap as it is. All else gets a salt for each lap.
    """
    workload, salt = trial.workload, uuid.uuid4().hex
    prompts = prompts_for(prompts, workload)[: len(trial.samples[0].passes[0].tokens)]
    bodies = Bodies(workload, prompts, 1)

    def body(index):
        lap, place = divmod(index, len(prompts))
        keys = json.loads(bodies(index if workload.shares_prefixes else place))
        del keys["cache_salt"], keys["return_token_ids"]
        return keys if workload.shares_prefixes else keys | {"cache_salt": f"{salt}{lap}"}

    return (list(map(body, bodies.turns_of(number))) for number in NUMBERS[socket])


def trials_of(run):
    lock = run.lock()
    return assess(run.measurements(), lock.waive, lock.slo, lock.cost)


def keep(servers, trial, answers):
    print(f"{trial.setting.label}, {trial.workload.label}", flush=True)
    Path(servers, f"{trial.id}.json").write_text(json.dumps(list(map(asdict, answers))))


def at_concurrency(servers, trial, prompts, seconds):
    """A few requests may draft better or worse than the dataset, so steps are compared too."""
    users, socket = trial.workload.concurrency, home_of(servers, trial.boots[0].boot.argv) / SOCKET
    standing, ours = trial.load.standing(trial.samples), trial.result.tokens_per_s
    longest = drawn(standing.passes)[:, 0].max()
    lead_in = longest if users >= FEWEST_IN_A_BATCH else LEAD_IN_ALONE
    asked = conversations(prompts, trial, socket)
    theirs, steps, answers = asyncio.run(
        plain_client.closed_loop(socket, asked, users, lead_in, seconds)
    )
    keep(servers, trial, answers)
    print(
        f"  {ours:.0f} tokens/s against {theirs:.0f} in {len(answers)} requests: "
        f"{ours / theirs - 1:+.1%}, or {ours / standing.tokens_per_step / steps - 1:+.1%} in steps",
        flush=True,
    )


def at_the_highest_rate(servers, trial, prompts, seconds):
    rate, slo = trial.result.max_rate, trial.workload.slo
    socket = home_of(servers, trial.boots[0].boot.argv) / SOCKET
    asked = conversations(prompts, trial, socket)
    answers = asyncio.run(plain_client.open_loop(socket, asked, rate, seconds))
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
            at_concurrency(servers, trial, invocation.prompts, float(seconds))

    with patch.object(Attempt, "_finish", finish_and_check):
        borrow(servers, "apply", recipe, "--fresh", "--set", "load.rounds=1")
    run = find_run("latest")
    for trial in (trial for trial in trials_of(run) if trial.result.max_rate):
        at_the_highest_rate(servers, trial, run.path, float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
