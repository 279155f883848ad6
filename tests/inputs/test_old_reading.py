"""A lock of format 1 keeps sending what it sent."""

import pytest

from specctl.experiment.request import Request, hash_requests
from specctl.lock.files import lock_data, lock_text
from specctl.recipe import tree
from specctl.record.inputs import store_inputs
from tests.inputs.logs import TOOLS, say, user, write
from tests.inputs.project import only, problems

ROW = {"system": "Be brief.", "messages": [user("Where?")], "tools": TOOLS, "top_p": 0.5}
OLD = {"log": [Request([user("Where?")])]}
WHOLE = [say("system", "Be brief."), user("Where?")]


@pytest.fixture
def lock(project):
    write(project, [ROW])
    dataset = {"source": "./log.jsonl", "messages_only": True}
    locked = project.lock(method="ngram", dataset=dataset, load={"drain": True})
    locked.version = 1
    data = lock_data(locked, project.folder)
    assert set(data["dataset"][0]) == {"source", "name", "column", "template", "sha256"}
    assert data["pins"]["prompts"]["log"]["sha256"] == hash_requests(OLD["log"])
    project.recipe(method="ngram", dataset="./log.jsonl")
    return project.write("recipe.lock.yaml", tree.dump(data))


def test_given_or_beside_its_recipe(project, lock):
    for path in (lock, project.path):
        checked = project.check(path, locked=True)
        assert checked.resolved.prompts == OLD
        assert "lock-drift" not in problems(checked.findings)
        note = only(checked.findings, "messages-only").message
        assert note.endswith("leaves out `tools` (1 row), the system prompt (1 row)")


def test_in_steady_state_and_in_the_lock_and_run_made_from_that(project, lock):
    for path in (lock, project.path):
        resolved = project.check(path, ["load.drain=false"]).resolved
        assert (resolved.lock.version, resolved.prompts) == (2, OLD)
        assert resolved.lock.load.prompts == 1
    lock.write_text(lock_text(resolved.lock, project.folder))
    assert project.check().resolved.prompts == OLD
    store_inputs(project.folder / "run", resolved)
    assert project.check(project.folder / "run/lock.yaml").resolved.prompts == OLD


def test_an_update_or_a_newer_key_reads_it_anew(project, lock):
    assert project.check(update=True).resolved.prompts["log"][0].messages == WHOLE
    store_inputs(project.folder / "run", project.check().resolved)
    checked = project.check(project.folder / "run/lock.yaml", ["dataset.0.replay=true"])
    assert checked.resolved.prompts["log"] == [Request(WHOLE, {"tools": TOOLS}, {"top_p": 0.5})]
    assert checked.resolved.lock.version == 2
    assert "lock-drift" not in problems(checked.findings)
