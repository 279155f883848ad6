"""How long a run will take: in `plan`, and in progress."""

import json
import re

import pytest

from specctl.record import store

pytestmark = pytest.mark.usefixtures("fixed_passes")


def rewrite(pattern, **changes):
    for path in store.runs_folder().glob(pattern):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def earlier(cli, scripted):
    """A run whose starts took 100 s, and whose trials took 20."""
    done = cli("apply", scripted(n=2))
    rewrite("*/boots/*/boot.json", boot_seconds=100)
    rewrite("*/boots/*/*/outcome.json", seconds=20)
    rewrite("*/boots/*/*/pass-?.json", wall_seconds=7, latency=[6] * 4)
    return done


def estimate(cli, recipe):
    return cli("plan", recipe, "--json").json["estimate"]


def test_with_no_earlier_boot_it_is_called_a_guess(cli, scripted):
    recipe = scripted(engine=None, image="vllm/vllm-openai-rocm:v0.32.0", serve={"tp": 2})
    guess = cli("plan", recipe, "--json", "--offline").json["estimate"]

    assert guess["is_guess"] and 3 * 180 < guess["seconds"] < 3 * 200
    assert guess["gpu_hours"] == pytest.approx(2 * guess["seconds"] / 3600)
    assert "A rough guess: 9 min and 0.30 GPU-hours" in cli("plan", recipe, "--offline").out


def test_it_goes_by_the_most_alike_boots_of_this_machine(cli, scripted, earlier):
    known = estimate(cli, scripted(n=[2, 3, 4]))  # N=2 is reused.
    assert (known["seconds"], known["is_guess"]) == (3 * 120, False)
    assert "earlier boots of this model here" in cli("plan", scripted(n=3)).out
    assert estimate(cli, scripted(n=2))["seconds"] == 0

    rewrite("*/boots/*/*/outcome.json", seconds=None)  # An older record has only its passes.
    assert estimate(cli, scripted(n=3))["seconds"] == 2 * (100 + 2 * 7)

    # Five times four answers of 6 s, and one to warm up.
    longer = estimate(cli, scripted(n=2, load={"repeats": 5}))
    assert (longer["seconds"], longer["is_guess"]) == (2 * (100 + 21 * 6), True)

    (scripted.folder / "target" / "other.json").write_text("{}")
    assert "earlier boots of other models here" in estimate(cli, scripted(n=2))["basis"]

    machine = earlier_machine() | {"host": "elsewhere"}
    rewrite("*/boots/*/boot.json", machine=machine)
    assert all("assumed" in basis for basis in estimate(cli, scripted(n=2))["basis"])

    for path in store.runs_folder().glob("*/boots/*/boot.json"):
        path.write_text("{")
    assert estimate(cli, scripted(n=2))["is_guess"]


def test_progress_has_the_time_left_from_the_first_boot(cli, scripted, earlier):
    assert re.search(r"Boot 1 of 2: baseline \(perhaps .* left\)", earlier.err)

    # A search expects three N, as far as its budget allows.
    tuned = cli("tune", scripted(n=[3, 4, 5, 6, 7]), "--max-boots", 3)
    assert "Boot 1: baseline (about 6 min left)" in tuned.err


def earlier_machine():
    return store.run_folder(store.entries()[0].id).boots()[0].machine.to_json()


def test_a_time_limit_bounds_the_guess_for_a_curve(cli, scripted):
    def guess(seconds):
        unstated = dict.fromkeys(("concurrency", "max_tokens", "repeats"))
        return estimate(cli, scripted(n=2, load=unstated | {"max_seconds": seconds}))["seconds"]

    assert guess(20) < guess(60) < guess(600)
