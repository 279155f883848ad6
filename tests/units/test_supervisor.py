import compileall
import os
import subprocess
import sys

import pytest

from specctl.engine.launch import SUPERVISOR
from specctl.engine.workspace import Workspace


@pytest.mark.parametrize(
    ("has_bytecode", "env", "is_kept"),
    [(False, {}, True), (True, {}, False), (False, {"PYTHONDONTWRITEBYTECODE": "1"}, False)],
)
def test_bytecode_is_kept_in_the_cache_only_for_an_image_that_has_none(
    tmp_path, has_bytecode, env, is_kept
):
    package, cache = tmp_path / "site" / "vllm", tmp_path / "kept"
    (package / "entrypoints" / "cli").mkdir(parents=True)
    for name in ("__init__.py", "entrypoints/cli/main.py"):
        (package / name).write_text("")
    if has_bytecode:
        compileall.compile_dir(package, quiet=1)
    server = [sys.executable, "-c", "import vllm.entrypoints.cli.main"]
    with Workspace("boot") as place:
        subprocess.run(
            [sys.executable, SUPERVISOR, "--hand-back", cache, *server],
            cwd=place.folder,
            env={"PATH": os.environ["PATH"], "PYTHONPATH": str(package.parent), **env},
            check=True,
        )
        assert (place.folder / "exit").read_text() == "0"

    assert any(cache.rglob("main.*.pyc")) == is_kept
