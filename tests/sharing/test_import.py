import json
import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from specctl.common.errors import SpecctlError
from specctl.importers import import_recipe
from specctl.lock.build import Purpose
from specctl.recipe.source import read_source
from specctl.runner.preflight import check
from tests.sharing.helpers import IMAGE, TOKEN, load, meaning

SPEC = '{"method": "eagle3", "model": "acme/draft", "num_speculative_tokens": 3}'
ESCAPED = SPEC.replace('"', '\\"')
MEANT = {
    "model": "acme/big",
    "method": "eagle3",
    "draft": "acme/draft",
    "n": 3,
    "serve": {"tensor_parallel_size": 2, "enforce_eager": True},
    "env": {"VLLM_ROCM_USE_AITER": "1"},
    "dataset": "gsm8k",
}
ENV = "VLLM_ROCM_USE_AITER=1"
FLAGS = f"-tp 2 --enforce-eager --speculative-config '{SPEC}'"
PLAIN = f"{ENV} vllm serve acme/big -tp 2 --enforce-eager"
SPELLINGS = {
    "one line": f"{ENV} vllm serve acme/big {FLAGS}",
    "continued": f"{ENV} \\\nvllm serve \\\n  acme/big \\  \n {FLAGS} \\",
    "windows": f"export {ENV}\r\nvllm serve acme/big \\\r\n {FLAGS}\r\n",
    "export": f"#!/bin/bash\n# Don't edit.\nset -e\nexport {ENV}; vllm serve acme/big {FLAGS} # ok",
    "equals": f"{ENV} vllm serve acme/big --tensor_parallel_size=2 --enforce-eager -sc='{SPEC}'",
    "abbreviated": f"{ENV} vllm serve acme/big --tensor-parallel 2 --enforce-eager -sc '{SPEC}'",
    "double quotes": f'{PLAIN} --speculative-config "{ESCAPED}"',
    "dotted": f"{PLAIN} -sc.method eagle3 --speculative-config.model=acme/draft "
    "--speculative_config.num_speculative_tokens 3",
    "shorthand": f"{PLAIN} --spec-method eagle3 --spec-model acme/draft --spec-tokens 3",
    "model last": f"{ENV} vllm serve {FLAGS} acme/big",
    "model after a switch": f"{ENV} vllm serve -tp 2 --enforce-eager acme/big -sc '{SPEC}'",
    "model after a value": f"{ENV} vllm serve -tp 2 acme/big --enforce-eager -sc '{SPEC}'",
    "module": f"{ENV} python3 -m vllm.entrypoints.openai.api_server --model acme/big {FLAGS}",
    "background": f"$ nohup env {ENV} vllm serve acme/big {FLAGS} > log.txt 2>&1 &",
    "piped": f"cd /srv && {ENV} vllm serve acme/big {FLAGS} 2>&1 | tee log",
    "launcher": f"{ENV} numactl -N 0 uv run vllm serve acme/big {FLAGS}",
    "variables": f'M=acme/big\nN=3\nA="-tp ${{TP:-2}} --enforce-eager"\n{ENV} vllm serve "$M" $A '
    f'-sc "{ESCAPED.replace(": 3", ": $N")}" "$@"',
    "array": f"A=(\n -tp 2 # cards\n)\nA+=(--enforce-eager -sc '{SPEC}')\n"
    f'{ENV} vllm serve acme/big "${{A[@]}}"',
    "after a pipeline": f"ps | grep vllm | wc -l\n{ENV} vllm serve acme/big {FLAGS} > log",
    "redirected early": f"{ENV} vllm serve acme/big 2>/dev/null {FLAGS}",
    "joined variables": f"A=c\nB=e\n{ENV} vllm serve a$A'm'$B/b\\\nig {FLAGS}",
    "nested default": f"{ENV} vllm serve ${{A:-${{B:-acme}}/big}} {FLAGS}",
    "placeholder": f"{ENV} vllm serve acme/big --port <port> {FLAGS}",
    "no-break space": f"{ENV} vllm\xa0serve acme/big\xa0{FLAGS}",
    "in a here-document": f"sbatch <<EOF\n{ENV} vllm serve acme/big {FLAGS}\nEOF",
    "after a here-document": f"cat <<EOF\nDon't.\nEOF\n{ENV} vllm serve acme/big {FLAGS}",
    "after patterns": '[[ $A =~ ^"a"[0-9]$ ]]\ncase `uname -m` in *"x"*) ;; esac\n'
    f"{ENV} vllm serve acme/big {FLAGS}",
    "open fence": f"Démarrez (ici):\n```bash\n{ENV} vllm serve acme/big {FLAGS}",
    "markdown": f"Here's how:\n```bash\n{ENV} vllm serve acme/big {FLAGS}\n```\nThat's all.",
}
CONTAINERS = {
    "entry point": f"docker run --rm -it --gpus all -p8000:8000 -e {ENV} {IMAGE} acme/big {FLAGS}",
    "--model": f"sudo docker run -d --ipc=host --env={ENV} {IMAGE} --model acme/big {FLAGS}",
    "command": f"podman run -e{ENV} --entrypoint '' {IMAGE} vllm serve acme/big {FLAGS}",
    "--entrypoint": f"export {ENV}\ndocker run -e VLLM_ROCM_USE_AITER --entrypoint vllm {IMAGE} "
    f"serve acme/big {FLAGS}",
    "bash -c": f"docker run --entrypoint bash {IMAGE} -lc {shlex.quote(SPELLINGS['one line'])}",
    "a shell first": f"docker run -it -e {ENV} {IMAGE} /bin/bash\nvllm serve acme/big {FLAGS}",
}
SITE_FILE = Path(__file__).with_name("site-model.yaml")
QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def imported(text, hardware=None):
    return load(import_recipe(str(text), hardware)[0])


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_command(name):
    assert imported(SPELLINGS[name]) == {**MEANT, "engine": "system"}


@pytest.mark.parametrize("name", CONTAINERS)
def test_spellings_of_a_container(name):
    assert imported(CONTAINERS[name]) == {**MEANT, "image": IMAGE}


@pytest.mark.parametrize(
    ("flags", "serve"),
    [
        ("--no-enable-prefix-caching", {"enable_prefix_caching": False}),
        ("-O3 --seed -1", {"optimization_level": 3, "seed": -1}),
        ("--cudagraph-capture-sizes 1 2 4", {"cudagraph_capture_sizes": [1, 2, 4]}),
        ("--allowed-origins '[\"*\"]'", {"allowed_origins": '["*"]'}),
        ("--tokenizer-revision 1.10", {"tokenizer_revision": "1.10"}),
        ("--disable-access-log-for-endpoints /a", {"disable_access_log_for_endpoints": "/a"}),
        ("-cc.custom_ops+ -a -cc.custom_ops+=+b", {"compilation_config.custom_ops+": "-a,+b"}),
        ("--chat-template '{{ ${M:-x} }}'", {"chat_template": "{{ ${M:-x} }}"}),
        ("--dtype half --dtype auto", {"dtype": "auto"}),
    ],
)
def test_values_keep_their_meaning(flags, serve):
    assert imported(f"vllm serve {flags} --model acme/big")["serve"] == serve


def test_a_config_file_alone_and_under_a_command(desk):
    config = "model: acme/big\nport: 80\ntensor-parallel-size: 2\nenforce-eager: true\n"
    (desk / "c.yaml").write_text(f"{config}speculative-config: {SPEC}\n")
    alone = {key: value for key, value in MEANT.items() if key != "env"} | {"engine": "system"}
    assert imported("c.yaml") == alone
    both = imported("vllm serve acme/other -tp 4 --config c.yaml")
    assert (both["model"], both["serve"]["tensor_parallel_size"]) == ("acme/other", 4)
    assert imported(f"docker run -v $PWD:/in {IMAGE} --config /in/c.yaml")["draft"] == "acme/draft"


def test_a_legacy_encoding_is_named_as_the_cause(desk, cli):
    (desk / "a.sh").write_bytes("vllm serve a/b --response-role café".encode("cp1252"))
    done = cli("import", "a.sh")
    assert "a.sh: line 1 is not in the UTF-8 encoding" in done.err


def test_paths_become_the_hosts(desk):
    recipe = imported(
        f"docker run -v /data:/m -v $(pwd)/t:/m/t --mount type=bind,src=$HOME/d,dst=/d {IMAGE} "
        "/m/big --chat-template /m/t/a.jinja -sc.model /d"
    )
    assert (recipe["model"], recipe["draft"]) == ("/data/big", "~/d")
    assert recipe["serve"] == {"chat_template": "./t/a.jinja"}
    (desk / "big").mkdir()
    (desk / "a.jinja").touch()
    recipe = imported("vllm serve big --chat-template a.jinja")
    assert (recipe["model"], recipe["serve"]) == ("./big", {"chat_template": "./a.jinja"})


def test_it_says_what_it_dropped_and_marks_its_defaults(cli):
    done = cli(
        "import",
        f"HF_TOKEN={TOKEN} HIP_VISIBLE_DEVICES=0 LD_PRELOAD=/a:$LD_PRELOAD vllm serve acme/big "
        "--revision v2 --port 8001 --api-key hunter2 -tp $TP "
        "--chat-template examples/a.jinja $MORE",
    )
    assert done.out == (
        "model: acme/big@v2\nmethod: none\nengine: system  # a default: the source did not say\n"
        "dataset: gsm8k  # a default: the source did not say\n"
    )
    assert done.err.splitlines() == [
        f"specctl leaves out {what}, because {why}."
        for what, why in (
            ("$MORE", "it is not set"),
            ("--port", "it manages that itself"),
            ("--api-key", "it is a secret"),
            ("--tensor-parallel-size", "the value of $TP is not known"),
            ("--chat-template examples/a.jinja", "there is no such file here"),
            ("HF_TOKEN", "it is a secret"),
            ("HIP_VISIBLE_DEVICES", "it applies only to one machine"),
            ("LD_PRELOAD", "the value of $LD_PRELOAD is not known"),
        )
    ]


def test_a_command_may_follow_import_unquoted(cli):
    done = cli("import", "--hardware", "MI300X", *shlex.split(SPELLINGS["one line"]))
    assert load(done.out) == {**MEANT, "engine": "system", "hardware": "MI300X"}


def test_the_servers_default_temperature_does_not_override_a_rows_own(desk):
    command = """vllm serve a/b --override-generation-config '{"temperature": 0.8}'"""
    (desk / "r.yaml").write_text(import_recipe(f"docker run {IMAGE} {command}")[0])
    (desk / "log.jsonl").write_text('{"prompt": "Name a river.", "temperature": 0.2}')
    source = read_source(desk / "r.yaml", ["dataset=./log.jsonl"])
    resolved = check(source, Purpose(offline=True, metadata_only=True)).resolved
    assert resolved.lock.load.temperature == [0.8]
    assert resolved.sent["log"][0].sampling == {"temperature": 0.2}


def test_a_site_file():
    text, dropped = import_recipe(str(SITE_FILE))
    recipe = load(text)
    assert recipe["serve"] == {"trust_remote_code": True, "reasoning_parser": "qwen3"}
    assert recipe["candidates"] == [
        {"name": "native", "method": "mtp", "n": 2},
        {"name": "block", "method": "dflash", "draft": "acme/block", "n": 7},
    ]
    assert "`old`. specctl does not run the method `medusa`." in " ".join(dropped)


def test_a_site_file_for_one_gpu():
    text, dropped = import_recipe(str(SITE_FILE), "MI300X")
    recipe = load(text)
    assert (recipe["method"], recipe["n"], recipe["hardware"]) == ("mtp", 1, "MI300X")
    assert recipe["env"] == {"VLLM_ROCM_USE_AITER": "1"}
    assert (recipe["serve"]["tensor_parallel_size"], recipe["serve"]["block_size"]) == (2, 64)
    assert "`block`, because the file rules it out on MI300X." in " ".join(dropped)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("missing.sh", "neither a file nor a command"),
        ("vllm serve -tp 2", "No model is named"),
        ("vllm serve $MODEL", "$MODEL is not known"),
        (f"docker run $IMAGE acme/big {FLAGS}", "$IMAGE is not known"),
        ("vllm serve a/b -sc '{", "never closed"),
        ("vllm serve a/b --enforce-eager oops", "stray word, `oops`"),
        ("vllm serve a/b -sc.method medusa", "does not run the method `medusa`"),
        ("vllm serve a/b --config c.yaml", "no --config file"),
        ("model: a/b\ndataset: gsm8k", "a recipe already"),
        ("model: {title: x}", "its `model` is not one name"),
        ("model: {model_id: a/b}\nfeatures: [1]", "not laid out like"),
        ("vllm serve a/b -sc \u2018{\u201cmethod\u201d: 1}\u2019", "curly quote"),
        ("vllm serve a/b \u2013enforce-eager", "long dash"),
        ("A=aa\n" + "A=$A$A\n" * 60, "without bound"),
        ("vllm serve " + "${A:-" * 2000 + "}" * 2000, "nests too deeply"),
        ("a | " * 50_000, "limit of 2,000 pipes"),
        (f'{PLAIN} -sc "{SPEC.replace(chr(34), chr(39))}"', "not a JSON object"),
        (f'{PLAIN} -sc "{SPEC}"', "not a JSON object"),
        (f"{PLAIN} -sc '{ESCAPED}'", "not a JSON object"),
    ],
    ids=range(19),
)
def test_mistakes_are_explained(cli, text, said):
    done = cli("import", text)
    assert (done.status, done.out) == (2, "")
    assert said in done.err


def round_trip(cli, command):
    done = cli("import", command)
    assert done.status == 0, done.err
    Path("imported.yaml").write_text(done.out)
    done = cli("export", "imported.yaml", "--offline")
    assert done.status == 0, done.err
    return done.out


def test_the_studys_commands_survive_import_then_export(cli, servers):
    assert len(servers) == 30
    for row in servers:
        assert meaning(round_trip(cli, row["command"])) == meaning(row["command"])


AWKWARD = st.lists(
    st.sampled_from([*"ab 1'\"\\$`#;&|<>(){}*?~!=:,%\n\té\u2028\x7f😀", "$A", "${A:-x}", "no"]),
    max_size=8,
).map("".join)
QUOTINGS = st.sampled_from(
    [
        shlex.quote,
        lambda text: '"' + "".join("\\" * (c in '"\\$`') + c for c in text) + '"',
        lambda text: "".join("'\n'" if c == "\n" else f"\\{c}" for c in text) + "''",
    ]
)


@settings(QUICK, max_examples=60)
@given(AWKWARD, AWKWARD, AWKWARD, QUOTINGS, st.sampled_from([" ", "="]), st.booleans())
def test_awkward_values_survive_import_then_export(cli, plain, inner, variable, quote, gap, wrap):
    words = [
        f"A=set\nNOTE={quote(variable)} vllm serve acme/big",
        f"--response-role{gap}{quote(plain)}",
        f"--additional-config{gap}{quote(json.dumps({'a': [inner, 1.5]}, ensure_ascii=wrap))}",
    ]
    command = (" \\\n  " if wrap else " ").join(words)
    assert meaning(round_trip(cli, command)) == meaning(command)


FRAGMENTS = [
    *("vllm serve", "docker run", "python -m vllm.entrypoints.x", "bash -c", "export", "uv", "a/b"),
    *("--model", "--config", "--revision", "--chat-template", "-sc", "-sc.model", "-sc.method"),
    *("-sc.num_speculative_tokens", "-tp", "-O", "--no-", "--", "-", "-e", "-v", "--mount", "A="),
    *("A=(", ")", "$A", '"${A[@]}"', "${A:-", "$(", "'", '"', "\\", "\n", ";", ">", "#", "~x", "1"),
    *("'{}'", "'[]'", "''", "'{\"model\": [1]}'", "'{1: 2}'", "{a:b}", "/:/", ":", "model:", "\0"),
    *("model: {model_id: 1}\n", "features: [1]\n", "variants: {default: {tp: []}}\n", "\udc80"),
]


@settings(QUICK, max_examples=500)
@given(
    st.sampled_from(["", "vllm serve ", "vllm serve a/b ", "docker run ", "model: a/b\n"]),
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=8),
    st.sampled_from([" ", ""]),
)
def test_no_input_gives_a_traceback(start, fragments, gap):
    try:
        text, _ = import_recipe(start + gap.join(fragments))
    except SpecctlError as failure:
        assert failure.message
    else:
        assert text.startswith("model: ")
