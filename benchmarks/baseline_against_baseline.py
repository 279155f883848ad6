"""The plain server against itself on the CPU engine: the true speed-up is 1.

python -m benchmarks.baseline_against_baseline
"""

import tempfile
from itertools import combinations
from pathlib import Path
from statistics import harmonic_mean

import specctl
from specctl.analysis.stats import paired_spread

ROUNDS = 3
RECIPE = f"""
name: baseline-against-baseline
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: none
engine: cpu
dataset: edits
load: {{prompts: 2, max_tokens: 32, rounds: {2 * ROUNDS}}}
"""


def compare(ours, theirs):
    ratio = harmonic_mean(sum(ours, [])) / harmonic_mean(sum(theirs, []))  # noqa: RUF017
    return ratio, *paired_spread(ours, theirs).around(ratio)


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "recipe.yaml").write_text(RECIPE)
        boots = specctl.apply(Path(folder, "recipe.yaml"), fresh=True).results[0].samples
    print("tokens/s by boot:", [[round(value, 1) for value in boot] for boot in boots])
    print(
        "{} interleaved rounds: {:.3f} ({:.3f} to {:.3f})".format(
            ROUNDS, *compare(boots[1::2], boots[::2])
        )
    )
    singles = [compare([a], [b]) for a, b in combinations(boots, 2)]
    ratios, held = [one[0] for one in singles], sum(low <= 1 <= high for _, low, high in singles)
    print(
        f"one boot a side: {min(ratios):.3f} to {max(ratios):.3f}"
        f"; {held} of {len(singles)} intervals hold 1"
    )


if __name__ == "__main__":
    main()
