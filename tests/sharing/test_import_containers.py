"""Compose files and Kubernetes manifests, and every export read back."""

import json
import random
from pathlib import Path

import pytest

from specctl.analysis.choose import Choice
from specctl.api.export import deployment
from specctl.common.errors import SpecctlError
from specctl.importers import import_recipe
from specctl.render.exports import export
from tests.sharing.helpers import COMMIT, IMAGE, TOKEN, load, write_recipe
from tests.support import CASE_FILES

SPEC = '{"method": "ngram", "num_speculative_tokens": 3}'
MEANT = {
    "model": "a/b",
    "method": "ngram",
    "n": 3,
    "image": IMAGE,
    "serve": {"tensor_parallel_size": 2},
    "env": {"VLLM_A": "0.50"},
    "dataset": "gsm8k",
}
LINE = f"a/b -tp 2 --speculative-config '{SPEC}'"
LIST = f"[a/b, -tp, 2, -sc, '{SPEC}']"
ENV = "environment: {VLLM_A: '0.50'}"
SERVICES = {
    "list": f"command: {LIST}\n{ENV}",
    "folded": f"command: >\n  --model {LINE}\nenvironment: [VLLM_A=0.50]",
    "continued": f"command: |\n  a/b \\\n  -tp 2 \\\n  -sc '{SPEC}'\n{ENV}",
    "entry point": f"entrypoint: python3 -m vllm.entrypoints.openai.api_server\n"
    f"command: {LIST}\n{ENV}",
    "shell": "entrypoint: [bash, -ec]\ncommand:\n- |\n  export VLLM_A=0.50; N=2\n"
    f"  exec vllm serve a/b -tp $$N -sc '{SPEC}'",
    "variables": f"command: >-\n  ${{M:-x}} -tp ${{TP:-${{N:?set it}}}} ${{NO:+--enforce-eager}}\n"
    f"  -sc '${{SPEC:-{SPEC}}}'\nenvironment: [VLLM_A]",
    "env_file": f"command: {LIST}\nenv_file: [{{path: .env.a}}]",
    "anchor": f"<<: *base\ncommand: {LIST}",
    "extends": f"extends: {{file: base/c.yaml, service: base}}\n{ENV}",
    "script": f"entrypoint: /in/run.sh\nvolumes: [./base:/in:ro]\ncommand: [a/b]\n{ENV}",
    "config": f"command: --config /c.yaml\nconfigs: [{{source: c, target: /c.yaml}}]\n{ENV}",
}
VARIABLE = "env: [{name: VLLM_A, value: '0.50'}]"
CONTAINERS = {
    "args": f"args: {LIST}\n{VARIABLE}",
    "command": f"command: [vllm, serve]\nargs: {LIST}\n{VARIABLE}",
    "shell": f"command: [/bin/sh, -c]\nargs:\n- |\n  N=2\n  vllm serve $(echo a/b) -tp ${{N}} \\\n"
    f"    -sc '{SPEC}'\n{VARIABLE}",
    "key of a map": f"args: {LIST}\n"
    "env: [{name: VLLM_A, valueFrom: {configMapKeyRef: {name: vars, key: A}}}]",
    "whole map": f"args: {LIST}\nenvFrom: [{{prefix: VLLM_, configMapRef: {{name: vars}}}}]",
    "mounted config": f"args: [--config, /in/c.yaml]\n{VARIABLE}\n"
    "volumeMounts: [{name: files, mountPath: /in}]",
    "mounted script": f"command: [bash, /run.sh, a/b]\n{VARIABLE}\n"
    "volumeMounts: [{name: files, mountPath: /run.sh, subPath: run.sh}]",
}
CONFIG = f"model: a/b\ntensor-parallel-size: 2\nspeculative-config: {SPEC}\n"
SCRIPT = f"#!/bin/sh\nexec vllm serve \"$1\" -tp 2 -sc '{SPEC}'\n"


def indented(text, spaces):
    return "".join(" " * spaces + line + "\n" for line in text.split("\n"))


def compose(service, more=""):
    return (
        f"x-base: &base\n  {ENV}\nconfigs: {{c: {{content: {json.dumps(CONFIG)}}}}}\nservices:\n"
        "  db: {image: redis, command: [--port, 1]}\n"
        f"  llm:\n    image: {IMAGE}\n{indented(service, 4)}{more}"
    )


def manifest(container):
    files = json.dumps({"c.yaml": CONFIG, "run.sh": SCRIPT})
    return (
        "kind: ConfigMap\nmetadata: {name: vars}\ndata: {A: '0.50'}\n---\n"
        f"kind: ConfigMap\nmetadata: {{name: files}}\ndata: {files}\n---\n"
        "kind: Deployment\nmetadata: {name: llm}\nspec:\n template:\n  spec:\n"
        "   volumes: [{name: files, configMap: {name: files}}]\n"
        "   containers:\n   - {name: proxy, image: nginx}\n"
        f"   - name: vllm\n     image: {IMAGE}\n{indented(container, 5)}"
    )


@pytest.fixture
def imported(cli, desk):
    def run(text, *before):
        (desk / "app").mkdir(exist_ok=True)
        (desk / "app/c.yaml").write_text(text)
        done = cli("import", *before, "app/c.yaml")
        return (load(done.out) if done.status == 0 else done.status), done.err

    return run


@pytest.mark.parametrize("name", SERVICES)
def test_spellings_of_a_service(imported, desk, name):
    (desk / "app/base").mkdir(parents=True)
    (desk / "app/.env").write_text("M=a/b\nexport N='2'\nVLLM_A=0.50 # half\n")
    (desk / "app/.env.a").write_text("VLLM_A=${HALF:-0.50}\n")
    (desk / "app/base/run.sh").write_text(SCRIPT)
    (desk / "app/base/c.yaml").write_text(
        f"services:\n base:\n  command: {LIST}\n  environment: [VLLM_A=1]"
    )
    assert imported(compose(SERVICES[name]))[0] == MEANT


@pytest.mark.parametrize("name", CONTAINERS)
def test_spellings_of_a_container(imported, name):
    assert imported(manifest(CONTAINERS[name]))[0] == MEANT


def test_a_page_and_a_script_may_hold_a_manifest():
    text = manifest(CONTAINERS["args"])
    for holder in (
        f"Apply this:\n```yaml\n{text}```",
        f"cat <<EOF | kubectl apply -f -\n{text}EOF",
    ):
        assert load(import_recipe(holder)[0]) == MEANT


def test_a_services_paths_start_at_its_file(imported):
    volumes = "volumes: [./m:/m, {type: bind, source: /t, target: /m/t}, cache:/c]"
    recipe, said = imported(compose(f"{volumes}\ncommand: /m/a -sc.model /c/d"))
    assert (recipe["model"], recipe["draft"]) == ("./app/m/a", "/c/d")
    assert "/c/d is a path in the container" in said


def test_what_a_compose_file_leaves_open_is_named(imported):
    service = "command: a/b -tp ${TP:-2} --seed $SEED\nenv_file: gone.env\n"
    text = compose(f"{service}environment: [HF_TOKEN={TOKEN}, VLLM_B]")
    recipe, said = imported(text)
    assert (recipe["serve"], recipe["env"]) == (
        {"tensor_parallel_size": 2},
        {"VLLM_B": "${VLLM_B}"},
    )
    for part in (
        "read without $TP",
        "$SEED is not known",
        "gone.env",
        "HF_TOKEN, because it is a secret",
    ):
        assert part in said
    assert imported(text, "TP=4", "SEED=1")[0]["serve"] == {"tensor_parallel_size": 4, "seed": 1}


def test_what_a_manifest_leaves_open_is_named(imported):
    text = manifest(
        "args: [$(M), -tp, $(TP), --seed, '${SEED}']\nenvFrom: [{secretRef: {name: keys}}]\n"
        "env:\n- {name: M, value: a/b}\n"
        "- {name: TP, valueFrom: {configMapKeyRef: {name: gone, key: tp}}}"
    )
    recipe, said = imported(text)
    assert recipe["model"] == "a/b" and "serve" not in recipe
    for part in ("ConfigMap gone", "$SEED is not known", "the Secret keys"):
        assert part in said
    assert imported(text, "TP=4", "SEED=1")[0]["serve"] == {"tensor_parallel_size": 4, "seed": 1}


def test_a_server_is_chosen_by_name_or_number(imported):
    text = compose("command: a/plain", f"  fast: {{image: {IMAGE}, command: {LIST}}}")
    recipe, said = imported(text)
    assert recipe["n"] == 3 and "1: llm, a/plain; 2: fast, a/b, speculates" in said
    for wanted in ("llm", "1"):
        assert load(import_recipe("app/c.yaml", server=wanted)[0])["model"] == "a/plain"
    with pytest.raises(SpecctlError, match="not one of the servers"):
        import_recipe("app/c.yaml", server="db")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (manifest("args: [{{ .Values.model }}]"), "helm template CHART"),
        (manifest("args: ['{{ model }}']"), "{{ model }} is not known"),
        (manifest("args: [a/b, --max-model-len 4096]"), "two items of a list"),
        (manifest(f"args: [a/b, -sc, {SPEC}]"), "Put it in quotes"),
        (manifest("command: [/start.sh]"), "/start.sh cannot be read"),
        (manifest("env: [{name: MODEL, value: a/b}]"), "No model is named"),
        (compose("command: $MODEL"), "specctl import MODEL=VALUE FILE"),
        (compose("command: a/b -sc '{"), "never closed"),
        (compose("extends: llm"), "nests too deeply"),
        ("services:\n  a: {image: lmsysorg/sglang, command: --model-path a/b}", "No container"),
        ("kind: Pod\n---\nkind: Pod\nspec:\n\tx: 1", "c.yaml:5: This line has a tab"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_refused(imported, text, said):
    status, error = imported(text)
    assert status == 2 and said in error


def test_no_shape_of_yaml_gives_a_traceback():
    draw = random.Random(0)
    texts = [*map(compose, SERVICES.values()), *map(manifest, CONTAINERS.values())]
    texts = [text.rpartition("---\n")[2] for text in texts]

    def spoiled(value):
        if draw.random() < 0.05:
            return draw.choice([None, "", "${", [], [[]], [None], {}, {"a": []}, "a:b", 1])
        if isinstance(value, dict):
            return {key: spoiled(inner) for key, inner in value.items()}
        return [*map(spoiled, value)] if isinstance(value, list) else value

    for data in [load(text) for text in texts] * 8:
        try:
            assert import_recipe(json.dumps(spoiled(data)))[0].startswith("model: ")
        except SpecctlError as failure:
            assert failure.message


PIECES = [*"ab 1'\"\\$`#;&|<>(){}*?~!=:,%-\n\té\u2028\x7f😀", "$A", "${A:-x}", "$(A)", "no", "---"]
PIECES += ["```\n", "\n```sh\n", "{{ .Values.a }}", "<a>", "\nkind: ", "vllm serve x", "\u201c"]


def made_up_recipe(draw):
    def text():
        return "".join(draw.choices(PIECES, k=draw.randrange(6)))

    def some(choices):
        return {key: value for key, value in choices.items() if draw.random() < 0.5}

    draft = draw.choice([f"acme/draft@{'c' * 40}", f"acme/small@{COMMIT}"])
    speculation = [
        {"method": "none", "n": None},
        {"method": "ngram", "speculative": some({"prompt_lookup_max": 4})},
        {"method": "mtp", "n": 1},
        {"method": "draft_model", "draft": draft},
        {"method": "eagle3", "draft": f"acme/draft@{'c' * 40}"},
    ]
    serve = {
        "tensor_parallel_size": 2,
        "max_model_len": draw.choice([4096, "8k"]),
        "gpu_memory_utilization": 0.85,
        "enable_prefix_caching": draw.random() < 0.5,
        "cudagraph_capture_sizes": [1, 2, 4],
        "response_role": "x" + text(),
        "additional_config": {"a": [text(), 1.5, None], "b": {}},
        "compilation_config.custom_ops": ["-rms_norm"],
        "chat_template": draw.choice(["./t.jinja", "./a:b, c/t.jinja"]),
    }
    env = {"NOTE": text(), "VLLM_ROCM_USE_AITER": "1", "FROM_HOST": "${FROM_HOST}"}
    keys = {"serve": some(serve), "env": some(env), "engine": None}
    return {**draw.choice(speculation), **keys, "image": f"{IMAGE}@sha256:{'b' * 64}"}


def started_by(path):
    """The setting, with each file by its content, and the image."""
    found = deployment(str(path), (), Choice(), None, offline=True)
    serve = dict(found.setting.serve)
    if (template := serve.get("chat_template", "")).endswith(".jinja"):
        serve["chat_template"] = Path(template).read_text()
    setting = found.setting.model_dump(exclude={"candidate", "files"})
    return found, setting | {"serve": serve}


@pytest.mark.parametrize("seed", range(25))
def test_every_export_is_read_back_as_the_same_setting(seed, desk):
    (desk / "a:b, c").mkdir()
    for name in ("t.jinja", "a:b, c/t.jinja"):
        (desk / name).write_text(name + "\n{{ messages }}")
    found, setting = started_by(write_recipe("a.yaml", **made_up_recipe(random.Random(seed))))
    for form in ("shell", "docker", "compose", "k8s"):
        recipe, _ = import_recipe(export(found, form))
        if form == "shell":  # It names no image.
            recipe = recipe.replace("engine: system", f"image: {found.image}")
        (desk / "b.yaml").write_text(recipe)
        again, same = started_by("b.yaml")
        assert (same, again.image) == (setting, found.image), form


def test_a_subfolder_of_the_target_is_read_back_as_its_draft():
    config = {"method": "dspark", "subfolder": "draft", "revision": COMMIT}
    recipe, _ = import_recipe(f"vllm serve a/b --revision {COMMIT} -sc '{json.dumps(config)}'")
    assert load(recipe)["draft"] == f"a/b/draft@{COMMIT}" and "speculative" not in load(recipe)


def test_folders_are_read_back_through_their_mounts(desk):
    for name in ("target", "draft"):
        (desk / name).mkdir()
        (desk / name / "config.json").write_text('{"model_type": "llama"}')
        (desk / name / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    keys = {"model": "./target", "draft": "./draft", "method": "draft_model"}
    found, _ = started_by(write_recipe("a.yaml", engine=None, image=IMAGE, **keys))
    for form in ("shell", "docker", "compose"):  # Kubernetes reads them from a claim.
        recipe = load(import_recipe(export(found, form))[0])
        assert (recipe["model"], recipe["draft"]) == (str(desk / "target"), str(desk / "draft"))


def case(cli, name, *arguments):
    done = cli("import", *arguments, CASE_FILES / "inputs" / name)
    return (load(done.out) if done.status == 0 else {}), done.err


@pytest.mark.parametrize(
    ("name", "hardware", "keys", "said"),
    [
        ("compose-and-kubernetes/compose.yaml", None, {"image": IMAGE, "n": 3}, ""),
        ("compose-and-kubernetes/manifest.yaml", None, {"env": {"VLLM_ROCM_USE_AITER": "1"}}, ""),
        ("eagle/run.sh", None, {"method": "eagle", "draft": "acme/head"}, ""),
        ("launcher-yaml-as-config/launcher.yaml", None, {"model": None}, "not a --config file"),
        ("shell-branches/if.sh", None, {"serve": {"tensor_parallel_size": 4}}, ""),
        ("shell-branches/and.sh", None, {"serve": None, "n": 3}, ""),
        ("shell-forms/required.sh", None, {"model": "acme/target"}, ""),
        ("shell-forms/arithmetic.sh", None, {"serve": {"max_num_seqs": 16}}, ""),
        ("shell-forms/local-array.sh", None, {"n": 3}, ""),
        ("shell-forms/unset.sh", None, {"env": None, "n": 3}, "./tuning.sh"),
        ("site-blackwell-overrides/site.yaml", "GB200", {"serve": {"kv_cache_dtype": "fp8"}}, ""),
        ("site-blackwell-overrides/site.yaml", "Z9", {"serve": None}, "no overrides were applied"),
        ("site-tensor-parallel/site.yaml", "MI300X", {"serve": {"tensor_parallel_size": 8}}, ""),
        (
            "site-strategy-overrides/site.yaml",
            "H200",
            {"serve": {"tensor_parallel_size": 2, "enable_prefix_caching": False}},
            "",
        ),
        ("speculation-lost-silently/two-servers.md", None, {"n": 3}, "2 servers"),
        ("speculation-lost-silently/lost-backslash.sh", None, {}, "--speculative-config on line 3"),
        (
            "speculation-lost-silently/comment-after-backslash.sh",
            None,
            {"serve": {"max_model_len": 4096}, "n": 3},
            "",
        ),
        ("wrong-cause/tab.yaml", None, {"model": None}, "tab.yaml:3: This line has a tab"),
        ("wrong-cause/placeholder.sh", None, {"model": None}, "<your-model>"),
        (
            "wrong-cause/joined-arg.yaml",
            None,
            {"serve": {"trust_remote_code": True, "max_model_len": 4096}},
            "",
        ),
    ],
)
def test_faults_from_public_files(cli, name, hardware, keys, said):
    recipe, error = case(cli, name, *(["--hardware", hardware] if hardware else []))
    assert {key: recipe.get(key) for key in keys} == keys
    assert said in error
