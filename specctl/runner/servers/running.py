"""One running server: what is known of it, and what may be sent to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from specctl.common.errors import InputError
from specctl.common.findings import Finding, error, warning
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer
from specctl.experiment.workload import Workload
from specctl.lock.model import Lock
from specctl.lock.running import has_unstated_load
from specctl.measure.bodies import request_bodies
from specctl.measure.remote import RemoteClient
from specctl.recipe.servers import BASELINE_SERVER, ServerFacts
from specctl.runner.servers.reading import SAME_MODEL_FIX, obstacle
from specctl.runner.servers.traffic import Traffic

_GREETING = Request([{"role": "user", "content": "Count from one to ten."}])
_GREETINGS, _GREETING_TOKENS = 3, 8  # Several, so that a load balancer sends one elsewhere.
_WHY_NOT_IDLE = {
    "busy": "has other traffic",
    "hidden": "hides vLLM's /metrics",
    "unclear": "has counters that miss some of our requests, as behind a load balancer",
}


@dataclass
class RunningServer:
    name: str
    client: RemoteClient
    facts: ServerFacts
    traffic: Traffic
    greeting: Answer = field(default_factory=Answer)

    def greet(self, workload: Workload) -> None:
        """A few short requests, one at a time, show what its answers and counters hold."""
        bodies = request_bodies(workload, [_GREETING] * _GREETINGS, 0, _GREETING_TOKENS)
        for body in bodies:
            (self.greeting,) = self.client.chat([body], 1)
            if self.greeting.error:
                raise obstacle(self.name, self.client, self.greeting.error, self.greeting.status)
        if not self.greeting.tokens:
            problem = "its answers have neither `usage` nor token ids, so tokens cannot be counted"
            raise obstacle(self.name, self.client, problem)
        self.traffic.check(len(bodies))

    def remarks(self, baseline: "RunningServer") -> Iterator[Finding]:
        """What its first answers show, and what cannot be measured on it."""
        ours, theirs = self.greeting.prompt_ids, baseline.greeting.prompt_ids
        if ours and theirs and ours != theirs:
            message = (
                f"`{self.name}` turns a prompt into other tokens than the baseline does, so its "
                "tokenizer or chat template differs."
            )
            yield error("model-differs", message, SAME_MODEL_FIX, ("servers", self.name))
        if not self.greeting.token_ids:
            message = (
                "It gives no token ids, so greedy answers are compared only as text, and sampling "
                "is not tested."
            )
            yield warning(
                "no-token-ids", message, "Have your gateway pass `return_token_ids` on to vLLM."
            )
        if self.traffic.state == "idle" and not self.facts.n and self.name != BASELINE_SERVER:
            message = "It has no spec_decode metrics, so it does not speculate."
            yield warning("no-speculation", message, "Check that this is the right URL.")

    def traffic_findings(self) -> Iterator[Finding]:
        state = self.traffic.state
        if state == "busy":
            message = (
                "It served other requests too. They slowed it by an unknown amount, and its "
                "acceptance and cache hits are not measured."
            )
            fix = "Measure when it is idle. If all servers have equal traffic, waive this finding."
            yield warning("other-traffic", message, fix)
        elif state != "idle":
            message = (
                f"It {_WHY_NOT_IDLE[state]}, so its acceptance and cache hits are not measured, "
                "and other traffic would not be noticed."
            )
            yield warning("no-counters", message, "To measure them, give the URL of one replica.")


def require_stated_load(lock: Lock, servers: Sequence[RunningServer]) -> None:
    for server in servers if has_unstated_load(lock) else ():
        if server.traffic.state != "idle":
            message = (
                f"`{server.name}` {_WHY_NOT_IDLE[server.traffic.state]}. It may be serving users, "
                "and the default load rises until a server is saturated, so it is not sent."
            )
            fix = (
                "State a load that it can take in the recipe, as in `load: {concurrency: [1, 8]}`."
            )
            raise InputError(message, fix)


def facts_of(servers: Sequence[RunningServer]) -> Mapping[str, ServerFacts]:
    return {server.name: server.facts for server in servers}
