"""`import` never describes another server than the file's."""

from pathlib import Path

import pytest

from tests.sharing.helpers import IMAGE, TOKEN, load

CASES = Path(__file__).with_name("deployments")
POD = "kubectl get pod"
OPERATOR = "An operator builds the command of the LLMInferenceService chat"


@pytest.fixture
def imported(cli, desk):
    def run(text, name="file"):
        (desk / name).write_text(text)
        done = cli("import", name)
        return (load(done.out) if done.status == 0 else None), done.err

    return run


def manifest(container="", pod="", kind="Deployment", metadata=""):
    return (
        f"apiVersion: acme.io/v1\nkind: {kind}\nmetadata: {{name: chat, {metadata}}}\n"
        f"spec:\n template:\n  spec:\n   {pod}\n   containers:\n"
        f"   - {{name: vllm, image: {IMAGE}, args: [a/b], {container}}}\n"
    )


@pytest.mark.parametrize(
    ("name", "keys", "said"),
    [
        (
            "lost-engine-patch/compose.yaml",
            {"n": 3},
            "by `pip install --upgrade acme-kernels`, `python3 /fixes/mend_drafter.py`.",
        ),
        ("lost-kserve-parallelism/chat.yaml", None, OPERATOR),
        (
            "lost-server-sampling/serve.sh",
            {"serve": {"override_generation_config": {"temperature": 0.8, "top_k": 20}}},
            "",
        ),
        ("lost-unit-environment/chat.service", None, "is a systemd unit"),
        ("lost-zero-or-null/zero.sh", None, "`num_speculative_tokens` is 0"),
        ("lost-zero-or-null/null-method.yaml", {"method": None, "draft": "acme/small"}, ""),
        ("refused-as-site-recipe/job.yaml", None, "vLLM has no flag name, backend"),
        ("refused-no-model-named/chat.yaml", None, OPERATOR),
        ("refused-repeated-label/rendered.yaml", {"serve": {"tensor_parallel_size": 2}}, ""),
    ],
)
def test_the_cases(cli, name, keys, said):
    done = cli("import", CASES / name)
    assert said in done.err and done.status == (2 if keys is None else 0)
    assert {key: load(done.out).get(key) for key in keys or ()} == (keys or {})


@pytest.mark.parametrize(
    "command",
    [
        "sudo pip3 install -U transformers",
        "uv pip install --system aiter",
        "python3 -m pip -q install x",
        "apt-get -y install rccl",
        "patch -p1 -d /opt < fix.diff",
        "git -C /app apply fix.diff",
        "sed -i s/a/b/ /usr/lib/python3/dist-packages/vllm/envs.py",
        "cp fixed.py /app/eagle.py",
        "python3 - <<EOF\nopen('x', 'w').write('')\nEOF",
        "bash /fixes/all.sh",
        "/fixes/mend.py",
    ],
)
def test_a_change_to_the_engine_is_named(imported, command):
    assert "The engine may be changed" in imported(f"{command}\nvllm serve a/b")[1]
    for unaffected in (f"vllm serve a/b &\n{command}", f"{command}\ndocker run {IMAGE} a/b"):
        assert "The engine may be changed" not in imported(unaffected)[1]


def test_several_documents_may_be_saved_with_their_code_fence(imported):
    recipe, said = imported(f"```yaml\nkind: Service\n---\n{manifest()}```\n", "a.yaml")
    assert recipe and recipe["model"] == "a/b", said


def test_other_ways_to_change_the_engine(imported):
    patched = "/usr/local/lib/python3.12/dist-packages/vllm/envs.py"
    assert f"by {patched}." in imported(f"docker run -v ./e.py:{patched} {IMAGE} a/b")[1]
    script = f"docker run -d --name v {IMAGE} sleep 1d\ndocker exec v pip install x\n"
    assert "`pip install x`" in imported(f"{script}docker exec v vllm serve a/b")[1]
    assert "init containers fix" in imported(manifest(pod="initContainers: [{name: fix}]"))[1]
    assert TOKEN not in imported(f"pip install -i https://u:{TOKEN}@h/s x\nvllm serve a/b")[1]
    harmless = "pip list; mkdir -p l; cp a.txt l; python3 -c 'print(1)'; sed s/a/b/ x.py"
    assert imported(f"{harmless}\nvllm serve a/b")[1] == ""


@pytest.mark.parametrize(
    "text",
    [
        manifest(kind="RayCluster"),
        manifest("command: [vllm, serve]", kind="ServingRuntime"),
        "apiVersion: kubeai.org/v1\nkind: Model\nspec: {url: 'hf://a/b', args: [-tp=2]}",
        f"Run this:\n```yaml\n{manifest(kind='InferenceService')}```",
    ],
    ids=range(4),
)
def test_what_an_operator_builds_is_refused(imported, text):
    recipe, said = imported(text)
    assert recipe is None and "An operator builds the command" in said and POD in said


def test_what_an_operator_or_wrapper_may_add_is_named(imported):
    recipe, said = imported(manifest("command: [vllm, serve]", kind="Acme"))
    assert recipe["model"] == "a/b"
    assert "The operator for Acme may add" in said
    recipe, said = imported(manifest("env: [{name: EXTRA, value: --kv-cache-dtype fp8}]"))
    assert "env" not in recipe and "EXTRA, because it holds vLLM flags" in said and POD in said
    recipe, said = imported("export EXTRA='--seed 1'\nvllm serve a/b $EXTRA")
    assert recipe["serve"] == {"seed": 1} and not said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pasted", "# unit\n[Service]\nEnvironment=A=1\nExecStart=/bin/env vllm serve a/b"),
        ("pasted", "ExecStart=/usr/bin/env vllm serve a/b"),
        ("pasted", "[program:chat]\ncommand=env vllm serve a/b\nenvironment=A=1"),
        ("Makefile", "export A := 1\nserve:\n\tvllm serve a/b"),
        ("Dockerfile.rocm", "ENV A=1\nRUN true && vllm serve a/b"),
    ],
)
def test_a_format_that_only_resembles_shell_is_refused(imported, name, text):
    recipe, said = imported(text, name)
    assert recipe is None and "which `specctl import` does not read" in said


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-sc.method mtp -sc.num_speculative_tokens 0", "is 0, which vLLM refuses"),
        ("--spec-method mtp --spec-tokens -1", "is -1, which vLLM refuses"),
        ("""-sc '{"method": "none", "model": "a/d"}'""", "does not run the method `none`"),
        ("""-sc '{"num_speculative_tokens": 3}'""", "neither a method nor a draft"),
        ("""-sc '{"method": "mtp", "num_speculative_tokens": null}'""", "gives no N"),
    ],
)
def test_a_zero_or_null_is_not_passed_over(imported, flags, expected):
    assert expected in imported(f"vllm serve a/b {flags}")[1]


@pytest.mark.parametrize("value", ["''", "None", "null"])
def test_an_empty_speculative_config_is_the_baseline(imported, value):
    assert imported(f"vllm serve a/b -sc {value}")[0]["method"] == "none"


SERVICE = f"services:\n  llm: {{image: {IMAGE}, command: a/b, %s}}\n"


@pytest.mark.parametrize(
    "text",
    [
        manifest(metadata="labels: {a: x, a: y}"),
        manifest(metadata="annotations: {note: \u201cnew\u201d, key: !vault abc}"),
        manifest() + "   - {name: proxy, args: [{a: 1}], env: {A: 1}}",
        manifest() + "   - {name: proxy, command: [sh, -c, 'if then']}",
        manifest() + "---\nkind: ConfigMap\ndata: {a: '{{ .Values.x }}', a: [1]}",
        manifest() + f"---\nkind: CustomResourceDefinition\nspec: {'[' * 40}{']' * 40}",
        manifest() + f"---\nkind: CustomResourceDefinition\nspec: {'x' * 300_000}",
        SERVICE % "ports: !reset []",
        SERVICE % "" + "  db: {extends: {file: gone.yaml, service: db}}",
        SERVICE % "" + '  db: {image: redis, command: "echo it\'s"}',
    ],
    ids=range(10),
)
def test_a_part_that_is_not_used_costs_nothing(imported, text):
    recipe, said = imported(text, "a.yaml")
    assert recipe and recipe["model"] == "a/b", said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("---\n" + manifest("args: [a/c]"), "a.yaml:10: `args` is given twice"),
        (manifest() + "spec: {}", "`spec` is given twice, on lines 4 and 10"),
        ("model: a/b\nseed: 1\nseed: 2", "`seed` is given twice"),
        (manifest("workingDir: {{ dir }}"), "is a template (line 9)"),
        ("model: a/b\ndtype: auto\nengine: {max-model-len: 9}", "vLLM has no flag engine"),
        ("job: a\nnodes: 1\ndataset: b", "is not a --config file"),
    ],
    ids=range(6),
)
def test_a_refusal_gives_the_true_cause(imported, text, said):
    recipe, error = imported(text, "a.yaml")
    assert recipe is None and said in error


@pytest.mark.parametrize(
    "page",
    [
        "1. Start it:\n\n   ~~~sh\n   vllm serve a/b\n   ~~~",
        "??? note\n\n    ```bash title=a\n    vllm serve a/b\n    ```",
        "---\ntitle: It's ours\n---\n> ```\n> vllm serve a/b\n> ```",
    ],
    ids=range(3),
)
def test_fenced_blocks_of_a_page(imported, page):
    assert imported(page, "a.md")[0]["model"] == "a/b"
