"""A run as CSV, with one row per trial."""

import csv
import io

from specctl.experiment.figures import Place, flattened
from specctl.record.quality import quality_figures
from specctl.record.results import Run

# Programs count columns, so these keep their places, and any other figure follows them.
_FIRST = (
    *("trial", "baseline", "candidate", "draft", "method", "n", "dataset", "concurrency"),
    *("temperature", "status", "tokens_per_s", "speedup", "speedup_ci_covers"),
    *("mean_accepted_length", "acceptance_rate", "fidelity", "speedup_low", "speedup_high"),
    *("per_position", "findings"),
)


def run_csv(run: Run) -> str:
    rows = []
    for result in run.results:
        row = {name: getattr(result, name, None) for name in _FIRST} | flattened(result, Place.CSV)
        row["per_position"] = ";".join(f"{share:.4f}" for share in result.per_position or ())
        row["findings"] = ";".join(found.code for found in result.findings)
        row["quality"] = result.quality and result.quality.verdict
        row |= quality_figures(result.quality)
        if result.variant:
            verdict = run.variants_on(result.workload)
            own = (
                (s.verdict for s in verdict.standings if s.variant == result.variant)
                if verdict
                else ()
            )
            row |= {"variant": result.variant, "variant_verdict": next(iter(own), None)}
        rows.append({k: _inert(v) for k, v in row.items() if not k.endswith(("_mean", "_p90"))})
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]) if rows else _FIRST, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell
