"""What the registries hold, as pages. Search waits for this module, so it imports little."""

from collections.abc import Sequence
from typing import Any

from specctl.registry.entry import Entry
from specctl.registry.index import reference_of
from specctl.render.page import Page


def search_page(found: Sequence[Entry]) -> Page:
    page = Page()
    rows = [
        [
            reference_of(entry),
            entry["model"],
            " ".join(dict.fromkeys(draft["method"] or "?" for draft in entry["drafts"])),
            entry["hardware"] or "",
            figure_text(entry["best"][0]) if entry["best"] else "",
            _standing(entry["best"][0]) if entry["best"] else "",
        ]
        for entry in found
    ]
    page.table(["recipe", "model", "methods", "hardware", "best speed-up", "source"], rows)
    return page


def drafts_page(drafts: Sequence[dict[str, str | None]]) -> Page:
    page = Page()
    if_none = {"method": "?", "draft": "(inside the model)", "publisher": "", "recipe": ""}
    page.table([*if_none], [[row[key] or text for key, text in if_none.items()] for row in drafts])
    return page


def figure_text(figure: dict[str, Any]) -> str:
    ends = figure.get("speedup_ci")
    interval = " ({:.2f} to {:.2f})".format(*ends) if ends else ""
    parts: tuple[Any, ...] = (
        figure.get("method"),
        figure.get("n") and f"N={figure['n']}",
        figure.get("dataset"),
    )
    is_drained = figure["kind"] == "measured" and figure.get("drain", True)
    rate = figure.get("rate")
    in_what = "(capacity)" if rate == "max" else rate and f"(per user, at {rate:g} requests/s)"
    parts = (*parts, is_drained and "(drained)", in_what)
    return " ".join([f"{figure['speedup']:.2f}x{interval}", *filter(None, parts)])


def _standing(figure: dict[str, Any]) -> str:
    differs = ", but the output differed" if figure.get("fidelity") == "mismatch" else ""
    return f"{figure['kind']}{differs}"
