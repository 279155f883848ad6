"""The study's boots packed onto 8 GPUs, against one at a time. A simulation: every boot takes
one unit of time, and recipes follow one another, as in `specctl apply recipes/study --parallel`."""

from specctl.api.measure import planned_call
from specctl.api.recipes import open_source
from specctl.common import paths
from specctl.plan.packing import simulate
from specctl.runner.call import Options

GPUS = 8


def main():
    serial = packed = 0
    for recipe in sorted((paths.bundled("recipes") / "study").glob("*.yaml")):
        boots = planned_call(open_source(recipe), Options(offline=True), trust=False).sweep.boots()
        length = max(placed.end for placed in simulate(boots, GPUS, lambda boot: 1))
        print(
            f"{recipe.stem:22} {len(boots):3} boots of {boots[0].setting.gpus} GPUs: {length:3.0f}"
        )
        serial, packed = serial + len(boots), packed + length
    print(f"one at a time {serial}, packed {packed:.0f}: {packed / serial:.2f}")


if __name__ == "__main__":
    main()
