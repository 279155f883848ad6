import re
import shlex
from pathlib import Path

from tests.sharing.helpers import IMAGE, load

MANUAL = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text()
IMPORTS = [shlex.split(line) for line in re.findall(r"(?m)^specctl (import .*)", MANUAL)]


def test_inputs_and_choices_do_what_it_says(cli, desk):
    (desk / "serve.sh").write_text('vllm serve "${1:-a/one}" &\nvllm serve a/two')
    (desk / "compose.yaml").write_text(
        f"services:\n  main: {{image: {IMAGE}, command: $MODEL}}\n"
        f"  chat: {{image: {IMAGE}, command: a/chat}}"
    )
    models = [load(cli(*words).out)["model"] for words in IMPORTS]
    assert models == ["Qwen/Qwen3-8B", "Qwen/Qwen3-8B", "a/chat"]
