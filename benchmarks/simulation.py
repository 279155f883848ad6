"""Whole trials on the batching engine in simulated time, by specctl's own load and statistics."""

import asyncio
import json
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from specctl.analysis.choose import next_round
from specctl.analysis.recorded import Recorded
from specctl.analysis.results import assess
from specctl.experiment.machine import Machine
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, TokenComparison
from specctl.experiment.setting import Setting, Weights
from specctl.experiment.workload import Workload
from specctl.loads import load_of
from specctl.loads.base import Context
from specctl.loads.closed_loop import drain
from specctl.loads.runaways import Runaways
from specctl.loads.surveyed import ends_curve
from specctl.lock.load import CURVE
from specctl.lock.model import Lock
from specctl.measure.passes import timed_pass
from specctl.recipe.load import Load
from specctl.recipe.model import Recipe
from specctl.record.folder import Measurement
from specctl.record.model import BootRecord, Outcome, RunInfo
from specctl.runner.summary import summarize
from tests.scripted.batching import CHARACTERS_PER_TOKEN, Engine, prompt_of, steps_of

MAX_TOKENS = 512
MACHINE = Machine(host="", system="", cpu="", cores=1, memory=1)


class SimulatedLoop(asyncio.BaseEventLoop):
    """Its clock jumps to whatever is due next. It has no I/O, which makes it much cheaper."""

    def __init__(self):
        super().__init__()
        self.now, self._soon, self._timers, self._order = 0.0, [], [], count()

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self._soon.append(call := Call(callback, args))
        return call

    def call_at(self, when, callback, *args, context=None):
        heappush(self._timers, (when, next(self._order), call := Call(callback, args)))
        return call

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args)

    def _run_once(self):
        calls, timers = self._soon, self._timers
        while not calls or (timers and timers[0][0] <= self.now):
            when, _, call = heappop(timers)
            if call.callback:
                self.now = max(self.now, when)
                calls.append(call)
        self._soon = []
        for call in calls:
            if call.callback:
                call.callback(*call.args)


@dataclass(slots=True)
class Call:
    callback: Callable | None
    args: tuple

    def cancel(self):
        self.callback = None


class SimulatedClient:
    def __init__(self, engine, loop):
        self.engine, self.loop, self.chunks = engine, loop, 0

    def drive(self, shape):
        began, self.chunks = self.loop.time(), 0
        return self.loop.run_until_complete(shape(self.send)), self.loop.time() - began, 0

    def chat(self, bodies, concurrency):
        return self.drive(lambda send: drain(send, bodies, concurrency))[0]

    async def request(self, *_):
        return self.engine.metrics()

    async def send(self, body, is_enough=None):
        body, began = json.loads(body), self.loop.now
        answer = Answer(array("i", [0]) * (len(prompt_of(body)) // CHARACTERS_PER_TOKEN))
        length = sum(self.engine.answer_to(body))

        def on_step(tokens):
            elapsed = self.loop.now - began
            if answer.chunks:
                answer.gaps.append(elapsed - answer.latency)
            answer.ttft, answer.latency = answer.ttft or elapsed, elapsed
            answer.token_ids.frombytes(bytes(4 * tokens))
            answer.tokens += tokens
            answer.chunks += 1
            self.chunks += 1
            answer.is_aborted = bool(is_enough and is_enough(answer) and answer.tokens < length)
            return answer.is_aborted

        await self.engine.generate(body, on_step)
        limit = body.get("max_tokens", self.engine.model.context)
        answer.finish_reason = "length" if answer.is_aborted or length == limit else "stop"
        return answer


def long_run(model, n, concurrency, texts):
    """Tokens per second over whole laps of a plain closed loop, after as many to fill it.

    The laps outlast the longest answer several times, or too few long ones would be open.
    """
    engine, numbers, marks = Engine(model, n), count(), []
    steps = [len(steps_of(model, text, n, None)) for text in texts]
    laps = max(3, 2 * max(steps) * concurrency // sum(steps))

    async def user():
        while (number := next(numbers)) <= 2 * laps * len(texts):
            if number and not number % (laps * len(texts)):
                marks.append((engine.counts["generation_tokens_total"], runner.get_loop().time()))
            messages = [{"content": texts[number % len(texts)]}]
            await engine.generate({"messages": messages, "cache_salt": number}, lambda _: False)

    async def users():
        await asyncio.gather(*(user() for _ in range(concurrency)))

    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        runner.run(users())
    (tokens, began), (more_tokens, ended) = marks
    return (more_tokens - tokens) / (ended - began)


def workload(concurrency, prompts=1024, **keys):
    """What a recipe with default keys gets."""
    load = Load(max_tokens=MAX_TOKENS, precision=0.03, max_seconds=180).model_dump(
        exclude={"rounds", "survey"}
    )
    own = {"prompts": prompts, "concurrency": concurrency, "temperature": 0}
    own |= {"survey": 64, **keys} if keys.get("rate") == "max" else keys
    return Workload(dataset="simulated", prompts_sha256=None, **load | own)


def boot(model, n, load, texts, slowness=1.0, baseline=(), known=()):
    """The passes of one trial."""
    return trial(
        lambda loop: SimulatedClient(Engine(model, n, slowness), loop),
        load,
        texts,
        baseline,
        known=known,
        kv_cache_tokens=model.kv_tokens,
    )


def trial(connect, load, texts, baseline=(), turns=0, known=(), **context):
    prompts = [
        text
        if isinstance(text, Request)
        else Request([{"role": "user", "content": text}], turn=place % turns + 1 if turns else None)
        for place, text in enumerate(texts[: load.prompts])
    ]
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        loop = runner.get_loop()
        client = connect(loop)
        rule = load_of(load).rule(Context(prompts, loop.time, lambda: baseline, **context))
        rule.passes += known
        while rule.wants_pass():
            plan, number = rule.next_pass(prompts), len(rule.passes) + 1
            runaways = Runaways.after([*baseline[:1], *rule.passes[:1]])
            timed, _ = timed_pass(client, plan, number, rule.wants_request, None, runaways)
            rule.passes.append(timed)
    return rule.passes


def noisy(timed, slowness, chance, noise=0.03):
    """The same pass on a slower boot, with some noise on each request."""
    factors = [slowness * chance.lognormvariate(0, noise) for _ in timed.tokens]
    ttft, latency = (
        [f * s for f, s in zip(factors, times, strict=True)]
        for times in (timed.ttft, timed.latency)
    )
    seconds = timed.seconds * sum(latency) / sum(timed.latency)
    return timed.model_copy(update={"ttft": ttft, "latency": latency, "seconds": seconds})


def sweep(model, n, load, texts):
    """The results of one boot of a baseline, and of one N."""
    plain = boot(model, 0, load, texts)
    boots = {0: plain, n: boot(model, n, load, texts, baseline=plain)}
    return results_of(measurement(setting(n, n), n, 1, load, boots[n]) for n in boots)


def run_rounds(boot, candidates, load, **keys):
    """The trials of a run with default rounds, whose candidates have N=1, N=2 and so on.

    `boot` gets an N or 0, the round, and that round's passes of the baseline. It returns its own.
    """
    booted, step = {}, (1, [setting(n, n) for n in range(1, candidates + 1)])
    while step:
        number, settings = step
        for n in (0, *(one.n or 0 for one in settings)):
            if (n, number) not in booted:
                passes = boot(n, number, booted[0, number].passes if n else ())
                booted[n, number] = measurement(setting(n, n), n, number, load, passes)
        step = next_round(trials := assess(booted.values(), **keys))
    return trials


def results_of(measurements, **keys):
    return [trial.result for trial in assess(measurements, **keys)]


def default_curve(model, n, texts, points=CURVE, **keys):
    """The results of a baseline and of one N under default keys, and each one's seconds."""
    measurements, seconds = curve_boots(model, n, texts, points, **keys)
    return {(one.n or 0, one.concurrency): one for one in results_of(measurements)}, seconds


def curve_boots(model, n, texts, points=CURVE, **keys):
    """The measurements of both boots, and each one's seconds.

    As on a real boot, the points share one survey, and the baseline decides where they end.
    """
    loads = [
        workload(c, len(texts), max_tokens=None, survey=64, curve=True, **keys) for c in points
    ]
    measurements, surveys, seconds, below = [], {}, [0, 0], None
    for load in loads:
        plain = ()
        for place, own in enumerate((0, n)):
            known = surveys.get(place, [])
            passes = boot(model, own, load, texts, baseline=plain, known=known)
            seconds[place] += sum(one.wall_seconds for one in passes[len(known) :])
            plain, surveys[place] = plain or passes, passes[:1]
            measurements.append(measurement(setting(place, own), place, 1, load, passes))
        point = load_of(load).standing([measurements[-2].samples])
        if below and ends_curve(load, below, point):
            break
        below = point
    return measurements, seconds


def setting(place, n):
    speculation = {"method": "ngram", "n": n, "speculative": {"place": place}} if n else {}
    return Setting(
        **{"candidate": str(place), "method": "none", **speculation},
        target=Weights(name="", pin=""),
    )


def measurement(setting, place, number, load, passes):
    record = BootRecord(
        id=f"{number:06x}{place:06x}",
        invocation="",
        setting=setting,
        round=number,
        argv=[],
        env={},
        machine=MACHINE,
    )
    same_tokens = TokenComparison(answers=len(passes[0].tokens), differing=0)
    outcome = Outcome(workload=load, ok=True, against_baseline=same_tokens)
    return Measurement(record, outcome, passes, None)


def simulated_run(measurements, folder, **keys):
    """A finished run of these measurements."""
    plain = {"name": "simulated", "model": "m", "engine": "cpu", "dataset": {"source": "gsm8k"}}
    lock = Lock.of(Recipe(**plain, **keys))
    lock.candidates[0].name, lock.dataset[0].name = lock.candidates[0].method, "gsm8k"
    facts = dict.fromkeys(("name", "specctl", "model", "scope", "key"), "simulated")
    info = RunInfo(id="0" * 12, kind="apply", status="finished", methods=[], **facts)
    return Recorded(summarize(info, lock, measurements, folder), lock, measurements)
