"""Each result of `apply` against a long run of the same server, by an independent client.

    python -m benchmarks.long_run SERVERS RECIPE [SECONDS [REQUESTS]]

SERVERS is a folder of `benchmarks.warm_servers`. At a concurrency, the client follows specctl's
trial at once. It sends only ordinary chat requests, and in a batch it waits until even the longest
answer has had time to end. It then counts for SECONDS, or for a third of that below concurrency 16.
With a draft it goes on until REQUESTS have ended, because acceptance varies with the prompt.

A shared host's speed can change meanwhile. If the probes of its CPU differ by over 10% between the
two, specctl times the point again, and both timings are printed.

At the highest rate, the client sends `max_rate` after the run, and counts misses.
"""

import asyncio
import json
import sys
import uuid
from collections import defaultdict
from dataclasses import asdict
from itertools import count
from math import nan
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

from benchmarks import plain_client
from benchmarks.servers import probing
from benchmarks.warm_servers import borrow, home_of
from specctl.analysis.results import assess
from specctl.experiment.samples import Samples
from specctl.loads import load_of
from specctl.measure.bodies import Bodies
from specctl.planning.command import SOCKET
from specctl.runner.boot.trial import Trial, prompts_for
from specctl.runner.runs.lookup import find_run

FEWEST_IN_A_BATCH, LEAD_IN_ALONE = 16, 128  # requests; tokens
SAME_HOST = 1.1  # the largest ratio of two probes
NUMBERS = defaultdict(count)  # by server, which must not be sent the same lap twice


def conversations(prompts, workload, passes, socket):
    """The prompts of the first pass, as ordinary chat requests.

    A log is sent with no cache salt, and its first lap as it is. All else gets a salt for each lap.
    """
    prompts, salt = prompts_for(prompts, workload)[: len(passes[0].tokens)], uuid.uuid4().hex
    bodies = Bodies(workload, prompts, seeded=False)

    def body(index):
        lap, place = divmod(index, len(prompts))
        keys = json.loads(bodies(index if workload.shares_prefixes else place))
        del keys["cache_salt"], keys["return_token_ids"]
        return keys if workload.shares_prefixes else keys | {"cache_salt": f"{salt}{lap}"}

    return (list(map(body, bodies.turns_of(number))) for number in NUMBERS[socket.resolve()])


def trials_of(run):
    lock = run.lock()
    return assess(run.measurements(), lock.waive, lock.slo, lock.cost)


def keep(servers, setting, workload, answers):
    print(f"{setting.label}, {workload.label}", flush=True)
    file = Path(servers, f"{setting.key}-{workload.key}.json")
    file.write_text(json.dumps(list(map(asdict, answers))))


def at_concurrency(servers, trial, seconds, requests):
    """A few requests may draft better or worse than the dataset, so steps are compared too."""
    workload, socket = trial.workload, trial.server_folder / SOCKET
    users, longest = workload.concurrency, max(trial.passes[0].tokens)
    is_batch, has_draft = users >= FEWEST_IN_A_BATCH, not trial.boot.setting.is_baseline
    lead_in, seconds = (longest, seconds) if is_batch else (LEAD_IN_ALONE, seconds / 3)
    asked = conversations(trial.invocation.prompts, workload, trial.passes, socket)
    with probing() as probes:
        elapsed, theirs, steps, answers = asyncio.run(
            plain_client.closed_loop(socket, asked, users, lead_in, seconds, requests * has_draft)
        )
    their_probe = geometric_mean(probes[-round(elapsed) :])
    keep(servers, trial.boot.setting, workload, answers)

    def compare(passes):
        """Whether the host was as fast for both, as far as is known."""
        samples = Samples(passes, has_draft, users)
        ours = load_of(workload).standing([samples])
        probes = [one.cpu_probe for one in samples.timed if one.cpu_probe]
        speed, probe = ours.tokens_per_s, probes and geometric_mean(probes)
        print(
            f"  {speed:.0f} tokens/s against {theirs:.0f} in {elapsed:.0f} s and "
            f"{len(answers)} requests: "
            f"{speed / theirs - 1:+.1%}, or {speed / ours.tokens_per_step / steps - 1:+.1%} in "
            f"steps. Probe: {1e6 * (probe or nan):.0f} against {1e6 * their_probe:.0f} µs",
            flush=True,
        )
        return not probe or 1 / SAME_HOST < probe / their_probe < SAME_HOST

    if not compare([*trial.passes]) and trial.time_again().ok:
        compare([*(one for one in trial.passes if one.is_survey), trial.passes[-1]])


def at_the_highest_rate(servers, trial, prompts, seconds):
    rate, slo = trial.result.max_rate, trial.workload.slo
    socket = home_of(servers, trial.boots[0].boot.argv) / SOCKET
    asked = conversations(prompts, trial.workload, trial.samples[0].passes, socket)
    answers = asyncio.run(plain_client.open_loop(socket, asked, rate, seconds))
    keep(servers, trial.setting, trial.workload, answers)
    met = [all(getattr(a, name) <= limit for name, limit in slo.limits.items()) for a in answers]
    print(f"  {sum(met) / len(met):.1%} of {len(met)} requests at {rate:.1f}/s met: {slo.label}")


def main(servers, recipe, seconds=60, requests=500):
    def run_and_check(trial, run=Trial.run):
        outcome = run(trial)
        if outcome.ok and trial.workload.concurrency:
            at_concurrency(servers, trial, float(seconds), int(requests))
        return outcome

    with patch.object(Trial, "run", run_and_check):
        borrow(servers, "apply", recipe, "--fresh", "--set", "load.rounds=1")
    run = find_run("latest")
    for trial in (trial for trial in trials_of(run) if trial.result.max_rate):
        at_the_highest_rate(servers, trial, run.path, float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
