"""`speculators train`, with its metrics also appended to a file of JSON lines.

python fit.py METRICS_FILE FLAGS...
"""

import json
import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def recorder(file):
    def record(entry):
        if isinstance(entry.msg, dict) and hasattr(entry, "step"):
            parts = {key: entry.msg[key] for key in ("epoch", "train", "val") if key in entry.msg}
            with file.open("a") as lines:
                lines.write(json.dumps({"step": entry.step, **parts}) + "\n")
        return True

    return record


def keep_fused_losses_uncompiled():
    """Before 2.12, torch fails on tracing their Triton kernels (pytorch/pytorch#177600)."""
    import torch

    if torch.__version__ >= "2.12" or not find_spec("triton"):
        return
    from speculators.losses import fused

    for name in dir(fused):
        if name.startswith("fused_"):
            setattr(fused, name, torch.compiler.disable(getattr(fused, name)))


def main(metrics, *flags):
    from speculators.train.cli import main as train
    from speculators.train.config import TrainConfig

    if os.environ.get("RANK", "0") == "0":
        # A filter, because the trainer replaces this logger's handlers.
        logging.getLogger("speculators.metrics").addFilter(recorder(Path(metrics)))
    keep_fused_losses_uncompiled()
    train(TrainConfig.resolve(list(flags)))


if __name__ == "__main__":
    main(*sys.argv[1:])
