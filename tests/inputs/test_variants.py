"""`vary`, up to the plan."""

from dataclasses import replace
from itertools import product

import pytest

from specctl.engine import images
from specctl.lock.build import Purpose
from specctl.lock.files import lock_text
from specctl.planning.matrix import TrialMatrix
from specctl.planning.settings import baselines_of, settings_of
from specctl.recipe.model import Variant
from specctl.recipe.source import read_source
from specctl.runner.preflight import check
from tests.inputs.project import DFLASH, image, only, problems

AITER = [{"name": "off"}, {"name": "on", "env": {"VLLM_ROCM_USE_AITER": "1"}}]
RELEASES = [{"name": "old"}, {"name": "new", "image": image("0.32.0")}]


def write_lock(project):
    lock = project.check().resolved.lock
    return project.write("recipe.lock.yaml", lock_text(lock, project.folder))


def line_of(project, text):
    lines = project.path.read_text().split("\n")
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.fixture
def digests(monkeypatch):
    known = {image("0.27.1"): f"sha256:{'a' * 64}", image("0.32.0"): f"sha256:{'b' * 64}"}
    monkeypatch.setattr(images, "registry_digest", known.get)
    return known


def test_a_variant_lies_over_the_top_level_and_under_a_candidate(project):
    laid = {"serve": {"seed": 2, "block_size": None, "dtype": "half"}, "env": {"A": None, "C": 3}}
    lock = project.lock(
        image=image("0.32.0"),
        serve={"seed": 1, "block_size": 32},
        env={"A": 1, "B": 2},
        load={"concurrency": 1},
        candidates=[{"method": "eagle3", "n": 2, "serve": {"dtype": "float32"}}],
        vary=[{"name": "plain"}, {"name": "laid", **laid}],
    )
    plain, changed = settings_of(lock)
    assert plain.serve == {"seed": 1, "block_size": 32, "dtype": "float32"}
    assert (changed.serve, changed.env) == ({"seed": 2, "dtype": "float32"}, {"B": "2", "C": "3"})
    assert "has its own `dtype`" in only(project.check().findings, "no-effect").message


@pytest.mark.parametrize("keys", [{"method": "ngram"}, {"draft": DFLASH, "n": [7, 15]}])
def test_a_variant_gets_the_servers_that_it_would_get_alone(project, digests, keys):
    alone = [settings_of(project.lock(**keys, image=image(v))) for v in ("0.27.1", "0.32.0")]
    assert alone[0] != alone[1]
    project.recipe(**keys, vary=RELEASES)
    path = write_lock(project)
    for checked in (project.check(locked=True), project.check(path, locked=True)):
        settings = settings_of(checked.resolved.lock)
        assert [setting.without_variant() for setting in settings] == [*alone[0], *alone[1]]
        assert "lock-drift" not in [found.code for found in checked.findings]
        assert lock_text(checked.resolved.lock, project.folder) == path.read_text()


def test_each_image_stays_at_its_digest_until_the_lock_is_updated(project, digests):
    project.recipe(method="ngram", vary=RELEASES)
    write_lock(project)
    digests[image("0.32.0")] = f"sha256:{'c' * 64}"
    lock = project.check().resolved.lock
    assert (lock.image[-2:], lock.pins.vllm) == ("aa", "0.27.1")
    assert (lock.vary[1].image[-2:], lock.vary[1].pins.vllm) == ("bb", "0.32.0")
    assert project.check(overrides=["vary.new.name=next"]).resolved.lock.vary[1].image[-2:] == "bb"
    assert project.check(update=True).resolved.lock.vary[1].image[-2:] == "cc"


def test_locked_names_what_has_moved_in_a_variant(project):
    project.recipe(method="ngram", image=None, vary=[{"name": "a", "engine": "cpu"}])
    write_lock(project)
    found = project.check(overrides=["vary.a.serve.dtype=half"], locked=True).findings
    moved = "vary.a.serve.dtype: (none) -> half; vary.a.pins.derived.serve.dtype: float32 -> (none)"
    assert only(found, "lock-drift").message.endswith(f"{moved}.")


def test_a_variant_added_to_a_lock_derives_for_its_own_engine(project, digests):
    alone = settings_of(project.lock(draft=DFLASH, n=15, image=image("0.32.0")))
    before = settings_of(project.lock(draft=DFLASH, n=15))
    source = read_source(write_lock(project))
    recipe = source.recipe.model_copy(update={"vary": [Variant(**one) for one in RELEASES]})
    checked = check(replace(source, recipe=recipe), Purpose())
    assert [s.without_variant() for s in settings_of(checked.resolved.lock)] == [*before, *alone]
    assert "lock-drift" not in problems(checked.findings)


def test_a_file_that_only_a_variant_names_is_pinned(project):
    template = project.write("chat.jinja", "{{ messages }}")
    vary = [{"name": "a"}, {"name": "b", "serve": {"chat_template": "./chat.jinja"}}]
    project.recipe(method="ngram", vary=vary)
    path = write_lock(project)
    template.write_text("changed")
    assert "files../chat.jinja" in only(project.check(path).findings, "lock-drift").message
    template.unlink()
    assert only(project.check().findings, "file-missing").line == line_of(project, "chat_template")


@pytest.mark.parametrize(
    ("laid", "code", "at"),
    [
        ({"serve": {"max_num_sequences": 4}}, "unknown-flag", "max_num_sequences"),
        ({"env": {"VLLM_ROCM_USE_AITR": 1}}, "unknown-variable", "AITR"),
        ({"image": image("0.32.0"), "serve": {"seed": None}}, "empty-flag", "seed"),
        ({"engine": "./absent"}, "engine-missing", "absent"),
        ({"engine": "cpu"}, "invalid-value", "name: second"),
        ({"env": {"HIP_VISIBLE_DEVICES": 1}}, "invalid-value", "HIP_VISIBLE"),
        ({"env": {"VLLM_ROCM_USE_AITER": None}}, "no-effect", "USE_AITER"),
        ({"image": "x", "engine": "cpu"}, "invalid-value", "engine: cpu"),
        ({"n": 3}, "unknown-key", "n: 3"),
        ({"name": "first"}, "invalid-value", "vary:"),
        ({"pins": {"vllm": "0.32.0"}}, "invalid-value", "vary:"),
    ],
)
def test_a_finding_points_at_the_variants_own_line(project, laid, code, at):
    found = project.findings(method="ngram", vary=[{"name": "first"}, {"name": "second", **laid}])
    assert only(found, code).line == line_of(project, at)


def test_what_only_one_release_refuses_names_that_variant(project):
    vary = [{"name": "new"}, {"name": "old", "image": image("0.23.0")}]
    found = project.findings(method="dspark", image=image("0.32.0"), vary=vary)
    too_old = only(found, "engine-too-old")
    assert too_old.message.startswith("Under old: ") and too_old.line == line_of(project, "0.23.0")


def test_what_holds_for_every_variant_is_said_once(project):
    found = project.findings(method="ngram", serve={"max_num_sequences": 4}, vary=AITER)
    assert not only(found, "unknown-flag").message.startswith("under")


def test_the_top_level_needs_an_engine_only_for_a_variant_without_one(project):
    assert "`old`" in project.findings(method="ngram", image=None, vary=RELEASES)[0].message
    assert not problems(project.findings(method="ngram", image=None, vary=RELEASES[1:]))
    assert only(project.findings(method="ngram", vary=RELEASES[1:]), "no-effect")


def test_set_finds_a_variant_whose_name_has_dots_and_replaces_its_image(project):
    path = project.recipe(method="ngram", vary=[RELEASES[0], {**RELEASES[1], "name": "0.32"}])
    first, second = read_source(path, ["vary.0.32.engine=cpu"]).recipe.vary
    assert (first.engine, second.image, second.engine) == (None, None, "cpu")


def test_variants_that_are_one_server_are_each_booted(project):
    lock = project.lock(method="ngram", n=[2, 4], vary=[{"name": name} for name in "abc"])
    assert len({boot.setting.key for boot in TrialMatrix.of(lock).boots()}) == 9
    assert "a and b start identical" in " ".join(f.message for f in project.check().findings)


def test_a_variants_name_is_not_in_its_key(project):
    plain = settings_of(project.lock(method="ngram", n=2))
    first = [s.key for s in settings_of(project.lock(method="ngram", n=2, vary=AITER))]
    renamed = project.check(overrides=["vary.on.name=aiter"]).resolved.lock
    assert first == [s.key for s in settings_of(renamed)] and first[0] == plain[0].key


@pytest.mark.parametrize(("variants", "ns"), list(product((2, 3), ([2], [2, 4], [2, 4, 6]))))
def test_every_variant_goes_first_as_often_and_follows_its_baseline(project, variants, ns):
    vary = [{"name": str(seed), "serve": {"seed": seed}} for seed in range(variants)]
    lock = project.lock(method="ngram", n=ns, vary=vary, load={"rounds": variants})
    boots = TrialMatrix.of(lock).boots()
    rows = [boots[start : start + variants] for start in range(0, len(boots), variants)]
    assert all(len({(boot.round, boot.setting.n) for boot in row}) == 1 for row in rows)
    assert all(row[0].setting.is_baseline for row in rows[:: len(ns) + 1])
    assert rows[0][0].setting.variant != rows[1][0].setting.variant
    for n in (None, *ns):
        assert len({row[0].setting.variant for row in rows if row[0].setting.n == n}) == variants


def test_a_slurm_job_holds_a_setting_under_every_variant(project):
    matrix = TrialMatrix.of(project.lock(method="ngram", n=[2, 4], vary=AITER))
    jobs = [[setting.label for setting in part.settings] for part in matrix.split(1)]
    assert jobs == [[f"ngram N={n} under off", f"ngram N={n} under on"] for n in (2, 4)]
    labels = [setting.label for setting in baselines_of(matrix.settings).values()]
    assert labels == ["baseline under off", "baseline under on"]
