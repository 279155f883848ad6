"""Which of a text's servers to import, and what to say of the rest."""

import re

from specctl.common.errors import InputError
from specctl.importers.launch import Launch
from specctl.importers.placing import server_of
from specctl.importers.reading import Reading
from specctl.importers.server import SPECULATION, Server
from specctl.importers.unknown import described, shown, without_marks

WITH_INPUTS = "`specctl import NAME=VALUE FILE ARGUMENTS`"
_MOST_LISTED = 12


def chosen_launch(reading: Reading, wanted: str | None) -> tuple[Launch, int, str | None]:
    """The first that speculates, unless one is `wanted` by its name or number.

    Also returns its number, and a sentence that lists the servers if there are several.
    """
    distinct: dict[str, Launch] = {}
    for one in reading.launches:
        variables = map("=".join, one.env.items())
        parts = [one.place.name, one.place.image or "", *one.arguments, *variables]
        distinct.setdefault(without_marks("\0".join(parts)), one)
    launches = list(distinct.values())
    labels = [
        f"{number}: {_label(launch, launches)}"
        for number, launch in enumerate(launches[: _MOST_LISTED + 1], 1)
    ]
    listed = "; ".join(labels[:_MOST_LISTED]) + ("; ..." if labels[_MOST_LISTED:] else "")
    places = range(len(launches))
    if wanted:
        found = [at for at in places if wanted in (str(at + 1), launches[at].place.name)]
        if len(found) != 1:
            raise InputError(
                f"`{wanted}` is not one of the servers.", f"Give the number of one: {listed}."
            )
    else:
        found = sorted(
            places, key=lambda at: (not _speculates(launches[at]), not launches[at].arguments)
        )
    others = f"There are {len(launches)} servers ({listed}). Choose one with --server NUMBER."
    return launches[found[0]], found[0] + 1, others if launches[1:] else None


def chosen_server(reading: Reading, wanted: str | None) -> Server:
    launch, number, others = chosen_launch(reading, wanted)
    try:
        server = server_of(launch)
    except InputError as failure:
        raise InputError(failure.message, f"{failure.fix} {others or ''}".strip()) from None
    server.notes += reading.notes
    for what in reading.operated:
        server.leave_out(what, "an operator builds its command")
    for unread in reading.failures:
        server.notes.append(f"specctl leaves out another container. {unread.message}")
    if others and not wanted:
        server.notes.append(f"{others} This recipe is for number {number}.")
    if reading.required:
        server.notes.append(
            f"No server starts without {names_of(reading.required)}, so the recipe lacks whatever "
            f"depends on that. To give it, write {WITH_INPUTS}."
        )
    if assumed := set(reading.assumed) - reading.required:
        server.notes.append(
            f"The file was read without {names_of(assumed)}, so its defaults apply. To change "
            f"that, write {WITH_INPUTS}."
        )
    return server


def names_of(inputs: set[str]) -> str:
    names = sorted(f"${shown(name)}" for name in inputs if name.isidentifier())
    return ", ".join(
        [*(["arguments"] if any(n[0] in "#123456789" for n in inputs) else []), *names]
    )


def _speculates(launch: Launch) -> bool:
    return bool(SPECULATION.search(described(" ".join(launch.arguments))))


def _label(launch: Launch, launches: list[Launch]) -> str:
    words = launch.arguments
    named = re.search(r"(?:^|\0)--model[=\0]([^\0]+)|^([^-\0][^\0]*)", "\0".join(words))
    model = shown(named[1] or named[2])[:80] if named else ""
    parts = [launch.place.name or launch.where, model, "speculates" if _speculates(launch) else ""]
    if any(
        other is not launch and (other.place.name, other.where) == (launch.place.name, launch.where)
        for other in launches
    ):
        own = [
            pair
            for pair in _numbers(launch)
            if any(pair not in _numbers(o) for o in launches[:_MOST_LISTED])
        ]
        parts += own[:3]
    return ", ".join(filter(None, parts))


def _numbers(launch: Launch) -> list[str]:
    """What tells the rounds of a loop apart, and cannot be a secret."""
    found = re.findall(r"""([\w-]+)["']?[:= ]+(\d[\d.]{0,4})\b""", " ".join(launch.arguments))
    return [" ".join(pair) for pair in found if "key" not in pair[0]]
