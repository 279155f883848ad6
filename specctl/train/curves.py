"""The trainer's metrics, as containers/train/fit.py writes them."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

Curves = dict[str, dict[int, float]]

LOSS, VALIDATION_LOSS, EPOCHS_DONE = "train/loss", "val/loss", "val/epoch"


def read_curves(file: Path) -> Curves:
    """By name and step. A step that was repeated after an interruption has its later value."""
    curves: Curves = defaultdict(dict)
    for line in file.read_bytes().splitlines() if file.exists() else ():
        with suppress(ValueError):  # a line that is half written
            entry = json.loads(line)
            if "val" in entry:
                entry["val"]["epoch"] = entry["epoch"] + 1
            for part in ("train", "val"):
                for name, value in entry.get(part, {}).items():
                    if math.isfinite(value):
                        curves[f"{part}/{name.removesuffix('_epoch')}"][entry["step"]] = value
    return dict(curves)


def latest(curves: Curves, name: str) -> float | None:
    points = curves.get(name)
    return points[max(points)] if points else None


def epochs_done(curves: Curves) -> int:
    """An epoch is done once it is validated."""
    return int(latest(curves, EPOCHS_DONE) or 0)
