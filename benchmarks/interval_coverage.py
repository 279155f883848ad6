"""How often the 95% interval on a speed-up holds the truth, in a seeded simulation."""

import numpy as np

from specctl.analysis.stats import paired_spread

TRUTH = 1.5
EXPERIMENTS = 2000
# Rounds, repeats, and the relative noise within and between boots.
CASES = [
    (1, 3, 0.10, 0),
    (2, 3, 0.05, 0.10),
    (3, 3, 0.10, 0.10),
    (3, 1, 0.15, 0.02),
    (5, 2, 0.05, 0.15),
]


def coverage(rounds, repeats, within, between):
    chance = np.random.default_rng(0)

    def throughputs(level):
        boots = chance.normal(0, between, (rounds, 1))
        return level * np.exp(boots + chance.normal(0, within, (rounds, repeats)))

    def overall(samples):  # as specctl has it: all tokens over all seconds
        return samples.size / (1 / samples).sum()

    covered = 0
    for _ in range(EXPERIMENTS):
        ours, theirs = throughputs(TRUTH), throughputs(1)
        spread = paired_spread(ours.tolist(), theirs.tolist())
        low, high = spread.around(overall(ours) / overall(theirs))
        covered += low <= TRUTH <= high
    return covered / EXPERIMENTS


if __name__ == "__main__":
    print("rounds repeats within between coverage")
    for case in [*CASES, (1, 3, 0.05, 0.10)]:
        print("{:6} {:7} {:6.0%} {:7.0%} {:8.1%}".format(*case, coverage(*case)))
