"""`tune` over N = 1 to 15 on the batching engine, whose true speed is known, in simulated time.

Each experiment draws an engine and a concurrency, and measures with the default keys. The loss is
the true throughput that the advised N gives up against the best.

    python -m benchmarks.tune_server [EXPERIMENTS] [DRIFT]
"""

import random
import sys
from dataclasses import replace
from statistics import fmean

from benchmarks.simulation import MAX_TOKENS, boot, measurement, workload
from specctl.analysis.choose import choose, next_round
from specctl.analysis.results import assess
from specctl.analysis.tune import steps as tuning
from specctl.experiment.setting import Setting, Weights
from tests.scripted.batching import Model

POPULATION = [f"Prompt {number}" for number in range(3000)]
TARGET = Weights(name="", pin="")
FAMILY = [Setting(candidate="ngram", method="ngram", n=n, target=TARGET) for n in range(1, 16)]


def tune(model, load, chance):
    """The N of each boot, 0 for a baseline, and the one that is advised."""
    texts, measurements, plain = chance.sample(POPULATION, load.prompts), [], {}

    def measure(setting, number=1):
        slowness = chance.lognormvariate(0, model.drift)
        passes = boot(model, setting.n or 0, load, texts, slowness, plain.get(number, ()))
        plain.setdefault(number, passes)
        measurements.append(measurement(setting, len(measurements), number, load, passes))
        return assess(measurements)

    baseline = FAMILY[0].without_speculation()
    trials = measure(baseline)
    while setting := tuning.next_untried(FAMILY, trials):
        trials = measure(setting)
    if contenders := tuning.close_contenders(trials):
        for setting in (baseline, *contenders):
            trials = measure(setting, 2)
    while step := next_round(trials):
        number, settings = step
        for setting in settings if number in plain else (baseline, *settings):
            trials = measure(setting, number)
    return [one.boot.setting.n or 0 for one in measurements], choose(trials).best.setting.n or 0


def experiment(seed, drift):
    chance, usual = random.Random(seed), Model()
    model = Model(
        acceptance=chance.uniform(0.45, 0.92),
        per_draft=usual.per_draft * 4 ** chance.uniform(-1, 1),
        per_token=usual.per_token * 2 ** chance.uniform(-1, 1),
    )
    concurrency = chance.choice([1, 8, 32])
    boots, advised = tune(replace(model, drift=drift), workload(concurrency), chance)
    truth = [model.true_speed(POPULATION, n, concurrency, MAX_TOKENS) for n in range(16)]
    return len(boots), 1 - truth[advised] / max(truth)


def main(experiments=100, drift=0):
    runs = [experiment(seed, float(drift)) for seed in range(int(experiments))]
    boots, losses = zip(*runs, strict=True)
    print(f"Boots: mean {fmean(boots):.2f}, at most 4 in {fmean(n <= 4 for n in boots):.0%}")
    print(f"Loss: mean {fmean(losses):.2%}, worst {max(losses):.1%}, ", end="")
    print(f"within 1% in {fmean(loss <= 0.01 for loss in losses):.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
