"""Following a script's branches, loops and functions. Where a condition is unknown, both ways."""

import glob
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from tree_sitter import Node

from specctl.importers.reading import STEP, Reading
from specctl.importers.shell.conditions import matches
from specctl.importers.shell.state import ARGUMENTS, INPUT, OUTPUT, Outcome, State, items, merged
from specctl.importers.shell.syntax import Script, pipelines
from specctl.importers.shell.tokens import Token
from specctl.importers.shell.words import Words
from specctl.importers.unknown import is_known, unknown, without_unset

_MOST_ROUNDS = 64


class Flow(ABC):
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.functions: dict[str, tuple[Script, Node]] = {}
        self._jumps: dict[str, list[Outcome]] = defaultdict(list)

    @abstractmethod
    def command(self, tokens: list[Token], state: State) -> Outcome: ...

    @abstractmethod
    def words(self, state: State) -> Words: ...

    def run(self, script: Script, node: Node, state: State | None) -> Outcome:
        if state is None:
            return Outcome()
        self.reading.spend(STEP + 4 * len(state.values))
        parts = node.named_children
        match node.type:
            case "command":
                self.reading.where = script.where(node) or self.reading.where
                return self.command(script.tokens(node), state)
            case "list" | "pipeline":
                return self._list(script, node, state)
            case "if_statement" | "elif_clause":
                return self._if(script, node.children, state)
            case "case_statement":
                return self._case(script, node, state)
            case "for_statement":
                return self._for(script, node, state)
            case "while_statement":
                return self._while(script, node, state)
            case "function_definition":
                self.functions[script.tokens(parts[0])[0].text] = (script, parts[-1])
                return Outcome(state)
            case "subshell":
                return self.apart(script, node, state)
        return self._each(script, node.children, state)

    def apart(self, script: Script, node: Node, state: State) -> Outcome:
        """In a shell of its own, from which only output and files come back."""
        with self.catching("exit", "return", "break", "continue") as ends:
            nodes = node.children if node.type == "subshell" else [node]
            ends.append(self._each(script, nodes, state))
        return Outcome(*(end and state.with_effects_of(end) for end in self.joined(ends)))

    def jump(self, kind: str, outcome: Outcome) -> Outcome:
        self._jumps[kind].append(outcome)
        return Outcome()

    @contextmanager
    def catching(self, *kinds: str) -> Iterator[list[Outcome]]:
        """Collects where `exit`, `return`, `break` or `continue` leave off."""
        caught: list[Outcome] = []
        outer = {kind: self._jumps[kind] for kind in kinds}
        self._jumps.update(dict.fromkeys(kinds, caught))
        try:
            yield caught
        finally:
            self._jumps.update(outer)

    def joined(self, outcomes: Sequence[Outcome], where: str | None = None) -> Outcome:
        where = where or self.reading.where
        return Outcome(*(merged([one[side] for one in outcomes], where) for side in (0, 1)))

    def _after(self, *outcomes: Outcome, where: str | None = None) -> State | None:
        return merged([state for one in outcomes for state in one], where or self.reading.where)

    def _each(self, script: Script, nodes: Sequence[Node], state: State | None) -> Outcome:
        last, where = Outcome(state), None
        for node, following in zip_longest(nodes, nodes[1:]):
            if node.is_named and (state := self._after(last, where=where)):
                if following and following.type == "&":
                    self.apart(script, node, state)
                    last = Outcome(state)
                else:
                    last = self.run(script, node, state)
                where = script.where(node)
        return last

    def _list(self, script: Script, node: Node, state: State) -> Outcome:
        last = Outcome(state)
        for joint, parts in pipelines(node):
            going, skipping = (last.success, Outcome(None, last.failure))
            if joint == "||":
                going, skipping = last.failure, Outcome(last.success)
            ways = [self._pipeline(script, parts, going) if going else Outcome(), skipping]
            last = self.joined(ways, script.where(node))
        return last

    def _pipeline(self, script: Script, parts: list[Node], state: State) -> Outcome:
        if script.is_negation(parts[0]) and parts[1:]:
            success, failure = self._pipeline(script, parts[1:], state)
            return Outcome(failure, success)
        if not parts[1:]:
            return self.run(script, parts[0], state)
        now = state.with_value(OUTPUT, "")
        for part in parts:
            piped = now.with_value(INPUT, now.text(OUTPUT)).with_value(OUTPUT, "")
            now = self._after(self.apart(script, part, piped)) or now
        output = state.text(OUTPUT) + now.text(OUTPUT) if OUTPUT in state.values else None
        now = now.restoring([INPUT], state).with_value(OUTPUT, output)
        return Outcome(now, now)

    def _if(self, script: Script, nodes: list[Node], state: State | None) -> Outcome:
        kinds = [node.type for node in nodes]
        if not state or "then" not in kinds:  # `else`, or nothing
            return self._each(script, nodes, state)
        then = kinds.index("then")
        clauses = [node for node in nodes if node.type.endswith("_clause")]
        body = [node for node in nodes[then:] if node not in clauses]
        success, failure = self._each(script, nodes[:then], state)
        rest = [*clauses[0].children, *clauses[1:]] if clauses else []
        ways = [self._each(script, body, success), self._if(script, rest, failure)]
        return self.joined(ways, script.where(nodes[1]))

    def _case(self, script: Script, node: Node, state: State) -> Outcome:
        subject, *cases = node.named_children
        words, seen = self.words(state), len(self.reading.assumed)
        words.is_condition = True
        value = words.text(script.tokens(subject)[0].text)
        self.reading.tested.append(set(self.reading.assumed[seen:]))
        ways: list[Outcome] = []
        unmatched: State | None = words.state
        falling: State | None = None
        for case in cases:
            patterns = case.children_by_field_name("value")
            found = [
                matches(value, words.text(p.text, glob.escape)) for p in script.tokens(*patterns)
            ]
            entering = unmatched if True in found or None in found else None
            unmatched = None if True in found else unmatched
            body = [part for part in case.children if part not in patterns]
            way = self._each(script, body, self._after(Outcome(entering, falling)))
            ending, falling = case.children[-1].type, None
            if ending == ";&":
                falling = self._after(way)
            elif ending == ";;&":
                unmatched = self._after(way, Outcome(unmatched))
            else:
                ways.append(way)
        return self.joined([*ways, Outcome(unmatched), Outcome(falling)], script.where(node))

    def _for(self, script: Script, node: Node, state: State) -> Outcome:
        name, *listed = (token.text for token in script.tokens(*node.named_children[:-1]))
        words = self.words(state)
        values = [v for word in listed for v in words.fields(word) if without_unset(v) or not v]
        if "in" not in [part.type for part in node.children]:
            values = list(items(words.value(ARGUMENTS) or ()))
        is_open = not all(map(is_known, values)) or len(values) > _MOST_ROUNDS
        is_open |= any(re.search(r"""^[^"'$]*[*?{]|["}]/.*\*[^"]*$""", word) for word in listed)
        if name.startswith("((") or node.children[0].type == "select" or is_open:
            name = (re.findall(r"\w+", name) or ["_"])[0]
            values, is_open = (
                [unknown(f"${name} (from the loop on {script.where(node)})")] * 2,
                True,
            )
        now: State | None = words.state
        with self.catching("break") as ends:
            for value in values:
                ends += [Outcome(now)] if is_open else []
                now = self._round(script, node, now and now.with_value(name, value))
        return Outcome(self._after(*ends, Outcome(now), where=script.where(node)))

    def _while(self, script: Script, node: Node, state: State) -> Outcome:
        now: State | None = state
        doubts = 0
        with self.catching("break") as ends:
            for _ in range(_MOST_ROUNDS):
                going, done = self._each(script, node.children[:-1], now)
                if node.children[0].type == "until":
                    going, done = done, going
                ends.append(Outcome(done))
                ways_out = self._ways_out()
                before, now = now, self._round(script, node, going)
                if not now or not before or now == before:
                    break
                # A loop that waits for something could end in any round. Two show what changes.
                is_waiting = now.values.get(ARGUMENTS) == before.values.get(ARGUMENTS)
                doubts += is_waiting and bool(done or self._ways_out() > ways_out)
                if doubts > 1:
                    break
        ends += [Outcome(now), Outcome(before)] if now else []
        return Outcome(self._after(*ends, where=script.where(node)))

    def _ways_out(self) -> int:
        return sum(len(self._jumps[kind]) for kind in ("break", "return", "exit"))

    def _round(self, script: Script, loop: Node, state: State | None) -> State | None:
        with self.catching("continue") as ends:
            ends.append(self.run(script, loop.children[-1], state))
        return self._after(*ends, where=script.where(loop))
