"""The last steps of a run, which are slow and which most tests do not look at.

As a program, it is specctl without the steps that its first argument names.
"""

import sys
from importlib import import_module

VARIABLE = "SPECCTL_TEST_OMITS"  # the steps that the running test omits
STEPS = {
    "report": [
        "specctl.runner.runs.lifecycle._write_report",
        "specctl.runner.runs.results.report_of",  # for the upload
        "specctl.runner.places.local.preload_charts",
    ],
    "upload": [
        "specctl.runner.runs.results._upload_if_possible",
        "specctl.runner.places.local.preload",
    ],
}


def omit(steps, replace=setattr):
    for step in steps:
        for function in STEPS[step]:
            module, _, name = function.rpartition(".")
            getattr(import_module(module), name)  # It fails here if the function has moved.
            replace(import_module(module), name, lambda *_: "")


if __name__ == "__main__":
    from specctl.cli import main

    omit(sys.argv.pop(1).split())
    main()
