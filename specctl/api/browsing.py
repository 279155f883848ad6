"""What the registries hold, as pages. Search waits for this module, so it imports little."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from specctl.registry.index import Entry, reference_of
from specctl.render.page import Page

if TYPE_CHECKING:
    from specctl.api.sharing import Description


def description_page(description: "Description") -> Page:
    page = Page()
    versions = f" (versions: {', '.join(description.versions)})" if description.versions else ""
    page.heading(description.reference + versions)
    page.line(description.recipe.rstrip())
    if measured := [figure for figure in description.summary.figures if figure.kind == "measured"]:
        page.heading("Measured")
        rows = [
            [
                _figure_text(one.to_json()),
                str(one.concurrency or ""),
                f"{one.temperature:g}" if one.temperature else "",
                one.hardware or "",
                one.fidelity or "",
                ", ".join(one.findings),
                one.run or "",
            ]
            for one in measured
        ]
        columns = [
            "speed-up",
            "concurrency",
            "temperature",
            "hardware",
            "output",
            "findings",
            "run",
        ]
        page.table(columns, rows)
    if description.asks_to:
        page.heading("It asks to")
        page.blocks += [f"- {request}" for request in description.asks_to]
    return page


def search_page(found: Sequence[Entry]) -> Page:
    page = Page()
    rows = [
        [
            reference_of(entry),
            entry["model"],
            " ".join(dict.fromkeys(draft["method"] or "?" for draft in entry["drafts"])),
            entry["hardware"] or "",
            _figure_text(entry["best"][0]) if entry["best"] else "",
            _standing(entry["best"][0]) if entry["best"] else "",
        ]
        for entry in found
    ]
    page.table(["recipe", "model", "methods", "hardware", "best speed-up", "source"], rows)
    return page


def drafts_page(drafts: Sequence[dict[str, str | None]]) -> Page:
    page = Page()
    rows = [
        [
            row["method"] or "?",
            row["draft"] or "(inside the model)",
            row["publisher"] or "",
            row["recipe"] or "",
        ]
        for row in drafts
    ]
    page.table(["method", "draft", "publisher", "recipe"], rows)
    return page


def _figure_text(figure: dict[str, Any]) -> str:
    interval = (
        " ({:.2f} to {:.2f})".format(*figure["speedup_ci"]) if figure.get("speedup_ci") else ""
    )
    parts = (figure.get("method"), figure.get("n") and f"N={figure['n']}", figure.get("dataset"))
    return " ".join([f"{figure['speedup']:.2f}x{interval}", *filter(None, parts)])


def _standing(figure: dict[str, Any]) -> str:
    differs = ", but the output differed" if figure.get("fidelity") == "mismatch" else ""
    return f"{figure['kind']}{differs}"
