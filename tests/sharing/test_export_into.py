"""`export --into`: the user's own file, with only the setting changed."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from specctl.common.errors import InputError
from specctl.experiment.setting import Setting, Weights
from specctl.importers import import_recipe
from specctl.render.exports import Deployment, ServerFile
from specctl.runner.export.into import UserFile
from tests.sharing.helpers import IMAGE, TOKEN, load, write_recipe

OLD_IMAGE = "vllm/vllm-openai-rocm:v0.26.0"
SPEC = '{"method": "ngram", "num_speculative_tokens": 4}'
AWKWARD = "a 'b' \"c\" $HOME $(id) \\ #: é"
MANIFEST = f"""\
# The chat model.
apiVersion: v1
kind: Service
metadata:   {{name: chat, namespace: support}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
    name: chat
    namespace: support
spec:
  replicas: 3  # for the morning peak
  template:
    spec:
      tolerations:
      - {{key: gpu, operator: Exists}}
      containers:
      - name: proxy
        image: nginx
      - name: vllm
        image: {OLD_IMAGE}   # renovate
        args:
        - a/b
        # Clients use this name.
        - --served-model-name=chat
        - --port
        - '9000'
        - --max-model-len=4096
        - --enforce-eager  # until graphs work
        - --tool-call-parser
        - hermes

        env:
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {{name: hub, key: token}}
        - name: VLLM_USE_V2_MODEL_RUNNER
          value: "0"
        # Quiet.
        - name: VLLM_LOGGING_LEVEL
          value: ERROR
        resources:
          limits: {{amd.com/gpu: 2}}
      volumes:
      - {{name: cache, persistentVolumeClaim: {{claimName: hub}}}}
"""


def chosen(serve=None, env=None, model="a/b", **keys):
    serve = {"max_model_len": 8192} if serve is None else serve
    keys = {"candidate": "ngram", "method": "ngram", "n": 4, **keys}
    setting = Setting(target=Weights(name=model, pin=""), serve=serve, **keys)
    env = {"VLLM_ROCM_USE_AITER": "1"} if env is None else env
    return Deployment("b", setting, {}, env, "vllm", IMAGE, "rocm", [])


def into(text, deployment=None, server=None):
    Path("f.yaml").write_bytes(text.encode())
    edited, remarks = UserFile(Path("f.yaml"), server).with_setting(deployment or chosen())
    return edited, " ".join(remarks)


def pod(*lines):
    keys = "".join(f"    {line}\n" for line in "\n".join(lines).split("\n"))
    return f"kind: Pod\nspec:\n  containers:\n  - image: {OLD_IMAGE}\n{keys}"


def service(*lines, before=""):
    keys = "".join(f"    {line}\n" for line in "\n".join(lines).split("\n"))
    return f"{before}services:\n  llm:\n    image: {OLD_IMAGE}\n{keys}"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_all_else_stays_as_it_was(line_end):
    expected = MANIFEST
    for old, new in {
        OLD_IMAGE: f'"{IMAGE}"',
        "replicas: 3": "replicas: 5",
        "--max-model-len=4096": '"--max-model-len=8192"',
        "- --enforce-eager  #": "  #",
        "- hermes\n": f"- hermes\n        - \"--speculative-config\"\n        - '{SPEC}'\n",
        '        - name: VLLM_USE_V2_MODEL_RUNNER\n          value: "0"\n': "",
        "ERROR\n": 'ERROR\n        - {name: "VLLM_ROCM_USE_AITER", value: "1"}\n',
    }.items():
        expected = expected.replace(old, new)
    edited, said = into(MANIFEST.replace("\n", line_end), replace(chosen(), replicas=5))
    assert edited == expected.replace("\n", line_end)
    for name in ("--enforce-eager", "--tool-call-parser", "VLLM_USE_V2_MODEL_RUNNER"):
        assert name in said
    assert into(edited)[0] == edited


FLAGS = "--seed 1 --port 9000 --max-model-len 4096"
LINES = "vllm serve a/b \\\n    --seed 1 \\\n    --port 9000 \\\n    --max-model-len 4096"
LIST = "[a/b, --seed, '1', --port, '9000', --max-model-len, '4096']"
SPELLINGS = {
    "flow": pod(f"args: {LIST}", "env: []"),
    "flow lines": pod("args: [\n  a/b, # ours\n  --port, '9000',\n  --seed, '1'\n]", "env:"),
    "split": pod("command: [vllm, serve, a/b, --seed]", "args: ['1', --port, '9000']"),
    "command": pod("command: [python3, -m, vllm.entrypoints.openai.api_server, --model=a/b, "
                   "--port=9000, --no-enable-prefix-caching]"),
    "reference": pod("args: [$(M), --port, $(P)]\nenv:\n- {name: M, value: a/b}",
                     "- {name: P, value: '9000'}\n- name: NOTE\n  valueFrom: {fieldRef: {}}"),
    "literal": pod("command: [bash, -c]\nargs:\n- |\n  # Don't.", f"  exec {LINES} 2>&1 | tee l"),
    "folded": pod("command: [sh, -c]\nargs:\n- >-\n  vllm serve a/b", f"  {FLAGS}"),
    "quoted": pod(f'command: [sh, -c, "cd /; vllm serve a/b {FLAGS}"]'),
    "dotted": pod("args: [a/b, --port, '9000', -sc.method, mtp, --spec-tokens, '2']"),
    "json": json.dumps(load(pod(f"args: {LIST}")), indent=2),
    "list": json.dumps({"kind": "List", "items": [load(pod(f"args: {LIST}"))]}),
    "string": service(f"command: a/b {FLAGS}", "environment:\n  NOTE:\n  B: ${B:-1}"),
    "block": service("command: >\n  --model ${M:-a/b}\n  --port ${P:-9000}\n  --seed 1",
                     "environment:\n- NOTE=old"),
    "nested": service(f'command: >\n  bash -c "vllm serve a/b {FLAGS}"'),
    "nested single": service(f"command: bash -c 'vllm serve a/b {FLAGS}'"),
    "merged": service("<<: *b", before=f"x-b: &b\n  command: {LIST}\n  environment: {{B: 1}}\n"),
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_command(name):
    serve = {"max_model_len": 8192, "response_role": AWKWARD}
    edited, _ = into(SPELLINGS[name], chosen(serve, {"NOTE": AWKWARD}))
    recipe = load(import_recipe(edited)[0])
    assert (recipe["model"], recipe["image"], recipe["n"]) == ("a/b", IMAGE, 4)
    assert (recipe["serve"], recipe["env"]["NOTE"]) == (serve, AWKWARD)
    assert "9000" in edited and edited.count("# ") == SPELLINGS[name].count("# ")
    assert edited[0] != "{" or json.loads(edited)


def test_a_script_keeps_its_layout():
    edited, _ = into(SPELLINGS["literal"], chosen(env={}))
    lines = ["--port 9000", "--max-model-len 8192", f"--speculative-config '{SPEC}' 2>&1 | tee l\n"]
    assert edited.endswith(" \\\n        ".join(["exec vllm serve a/b", *lines]))


def test_the_baseline_takes_speculation_out():
    plain = chosen({}, {}, method="none", n=None)
    edited, _ = into(pod(f"args: [a/b, -sc, '{SPEC}']"), plain)
    assert edited.endswith("args: [a/b]\n")


def test_another_model_is_served_under_the_old_name():
    edited, said = into(pod("args: [a/b]"), chosen({}, model="a/fp8@v1"))
    arguments = load(edited)["spec"]["containers"][0]["args"]
    assert arguments[:3] == ["a/fp8", "--revision", "v1"]
    assert arguments[-2:] == ["--served-model-name", "a/b"] and "model changes" in said


@pytest.mark.parametrize("own", [[], ["--served-model-name", "chat"]])
def test_a_recipe_s_served_name_does_not_rename_the_file_s_server(own):
    edited, _ = into(pod(f"args: {['a/b', *own]}"), chosen({"served_model_name": "staging"}))
    arguments = load(edited)["spec"]["containers"][0]["args"]

    assert arguments[: arguments.index("--speculative-config")] == ["a/b", *own]


def test_weights_and_files_on_a_volume_stay_there(desk):
    edited, said = into(pod("args: [/mnt/b]"), chosen(model="a/b@v1"))
    assert "[/mnt/b," in edited and "revision" not in edited and "/mnt/b is kept" in said

    draft = Weights(name=str(desk / "m/draft"), pin="")
    template = ServerFile("0.jinja", "./t.jinja", None, "{{ messages }}")
    local = replace(chosen(method="eagle3", draft=draft), files={"chat_template": template})
    edited, _ = into(service("command: [a/b]", "volumes: [./m:/models]"), local)
    assert '"model": "/models/draft"' in edited and "{{ messages }}" in str(load(edited))
    with pytest.raises(InputError, match="which the container does not have"):
        into(pod("args: [a/b]"), local)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (MANIFEST.replace("gpu: 2", "gpu: 0"), "the container asks for 0"),
        (MANIFEST.replace("amd.com", "nvidia.com"), "the image is for rocm"),
        (MANIFEST.replace("ERROR", TOKEN), "Line 41 of f.yaml holds a secret"),
        (
            MANIFEST.replace("apps/v1\nkind: Deployment", "ray.io/v1\nkind: RayCluster"),
            "An operator",
        ),
        (MANIFEST + "---\n" + pod("args: [a/c]"), "several servers"),
        (pod("args: [a/b, --nnodes, '2']"), "one of several servers"),
        (pod("command: [sh, -c, 'A=\"--seed 1\"; vllm serve a/b $A']"), "--seed would still"),
        (pod("command: [sh, -c, 'VLLM_ROCM_USE_AITER=0 vllm serve a/b']"), "AITER would still"),
        (pod("command: [sh, -c, 'C=\"vllm serve a/b\"; $C']"), "is in a script, a variable"),
        (pod("x: &a [a/b]", "args: *a"), "comes from an alias"),
        (pod("args: &a [a/b]", "x: *a"), "through an anchor"),
        (service("command: a/b", "build: ."), "`build`"),
        ("model: a/b", "neither a Kubernetes manifest nor a Compose file"),
        ("", "f.yaml is empty"),
        (f"```yaml\n{service('command: a/b')}```", "code fences"),
    ],
    ids=range(15),
)
def test_what_cannot_be_edited_faithfully_is_refused(text, said):
    with pytest.raises(InputError) as refusal:
        into(text)
    assert said in refusal.value.message


def test_no_damaged_file_gives_a_traceback():
    draw = random.Random(0)
    pieces = ["", "", "''", "[]", "{}", "- ", "\n", " #", "$A", "'", ", ", "null", "=", "--a"]
    for text in [*SPELLINGS.values()] * 2:
        start = draw.choice(list(re.finditer(r"\b", text))).start()
        try:
            edited, _ = into(text[:start] + draw.choice(pieces) + text[start + draw.randrange(8) :])
        except InputError as refusal:
            assert refusal.fix
        else:
            assert "num_speculative_tokens" in edited


def test_a_server_is_chosen_by_name():
    other = "---\n" + pod("args: [a/c]")
    assert into(MANIFEST + other, server="chat/vllm")[0].endswith(other)


def test_importing_a_file_and_exporting_into_it_changes_nothing(cli, desk):
    text = MANIFEST.replace(OLD_IMAGE, f"{IMAGE}@sha256:{'b' * 64}")
    (desk / "f.yaml").write_text(text)
    (desk / "r.yaml").write_text(cli("import", "f.yaml").out)
    done = cli("export", "r.yaml", "--offline", "--into", "f.yaml")
    assert (done.status, done.out) == (0, text), done.err


def test_without_an_image_of_its_own_the_setting_gets_the_files(cli, desk):
    (desk / "f.yaml").write_text(pod("args: [acme/small]"))
    done = cli("export", write_recipe("r.yaml"), "--offline", "--into", "f.yaml")
    assert OLD_IMAGE in done.out and "ngram" in done.out and "float32" not in done.out
    assert cli("export", "r.yaml", "--into", "f.yaml", "--format", "k8s").status == 2
