"""`speculators train`, unchanged, with its metrics also appended to a file of JSON lines.

python fit.py METRICS_FILE FLAGS...
"""

import json
import logging
import os
import sys
from pathlib import Path


def recorder(file):
    def record(entry):
        if isinstance(entry.msg, dict) and hasattr(entry, "step"):
            parts = {key: entry.msg[key] for key in ("epoch", "train", "val") if key in entry.msg}
            with file.open("a") as lines:
                lines.write(json.dumps({"step": entry.step, **parts}) + "\n")
        return True

    return record


def main(metrics, *flags):
    from speculators.train.cli import main as train
    from speculators.train.config import TrainConfig

    if os.environ.get("RANK", "0") == "0":
        # A filter, because the trainer replaces this logger's handlers.
        logging.getLogger("speculators.metrics").addFilter(recorder(Path(metrics)))
    train(TrainConfig.resolve(list(flags)))


if __name__ == "__main__":
    main(*sys.argv[1:])
