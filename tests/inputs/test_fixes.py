"""The fix that a finding suggests validates. A new code needs a row in FIXES or a place below."""

import json
from hashlib import sha256
from typing import NamedTuple

import pytest

from specctl.common.codes import PREFLIGHT, READING, RESOLVING
from specctl.common.findings import Finding
from specctl.methods.versions import SHIPPED
from tests.inputs.project import (
    ASSISTANT,
    DFLASH,
    DSPARK,
    EAGLE3,
    TARGET,
    WITH_MTP,
    checkpoint_files,
    image,
)
from tests.inputs.servers import (
    GEMMA,
    HYBRID,
    K3_DSPARK,
    MIXED,
    MLA,
    SCHEDULE,
    SHUFFLE,
    SLIDING,
    SPARSE,
    V2,
    WITH_AITER,
    backends,
    cuda,
    schedule,
)

WITHOUT_A_FIX = {"memory-estimate"}
NOT_FROM_VALIDATE = {"lock-drift", "dataset-unreachable"}
# The fix is no edit of what `validate` reads.
FIXED_ELSEWHERE = {
    "format-too-new",
    "migrated",
    "flag-conflict",
    "unknown-variable",
    "engine-refused",
}


class Fix(NamedTuple):
    """Beside a recipe's keys, `_text` adds lines to it, `_files` writes files beside it,
    and `_hub` sets the state of a hub. `edit` replaces keys of `faulty`."""

    code: str
    faulty: dict
    says: str  # the words of the fix that name the edit
    edit: dict


NGRAM = {"method": "ngram", "n": 3}
CSV = {**NGRAM, "dataset": "./a.csv"}
ON_HUB = {**NGRAM, "model": "acme/target", "_hub": {}}
MTP_INDEX = ["model.layers.0.mlp.weight", "mtp.fc.weight"]
BUILT_IN = {**TARGET, "dspark_block_size": 5}
TRITON = "TRITON_ATTN"
FRENCH = "prompt\nOù est le café préféré de votre frère aîné, à côté du théâtre?\n"


def serve(**flags):
    return {"serve": flags}


def speculative(**keys):
    return {"speculative": keys}


def reading(**keys):
    return {"dataset": {"source": "./a.jsonl", **keys}}


def log(*others, **fields):
    rows = [{"prompt": "Name a river.", **fields}, *others]
    return {**NGRAM, **reading(), **files("a.jsonl", "\n".join(map(json.dumps, rows)))}


def load(**keys):
    return {"load": keys}


def files(name, content):
    return {"_files": {name: content}}


def on(version):
    return {"image": image(version)}


def tapping(*layers):
    tensors = {"fc.weight": [4096, 3 * 4096]}
    return {"draft": {**EAGLE3, "eagle_aux_hidden_state_layer_ids": [*layers], "_tensors": tensors}}


def weighing(gibibytes):
    model = {**TARGET, "_index": ["lm_head.weight"], "_bytes": gibibytes * 2**30}
    return {**NGRAM, "model": model, "hardware": "MI300X"}


def excluding(*names):
    return {"model": {**WITH_MTP, "_index": MTP_INDEX, "quantization_config": {"ignore": [*names]}}}


def budget(tokens, sequences):
    return serve(max_num_batched_tokens=tokens, max_num_seqs=sequences)


# fmt: off
FIXES = [
    Fix("recipe-unreadable", {**NGRAM, "_text": "#" * 2**21}, "right file", {"_text": ""}),
    Fix("yaml-syntax", {**NGRAM, "_text": "name: !x a"}, "Remove the tag", {"_text": "name: a"}),
    Fix("duplicate-key", {**NGRAM, "_text": "n: 4"}, "Keep one", {"_text": ""}),
    Fix("unknown-key", {**NGRAM, "max_tokens": 9}, "under `load:`",
        {"max_tokens": None, **load(max_tokens=9)}),
    Fix("unknown-key", {**NGRAM, "max_model_len": 4096}, "under `serve:`",
        {"max_model_len": None, **serve(max_model_len=4096)}),
    Fix("unknown-key", {**NGRAM, "port": 8000}, "Remove it", {"port": None}),
    Fix("missing-key", {**NGRAM, "dataset": None}, "`dataset: gsm8k`", {"dataset": "gsm8k"}),
    Fix("invalid-value", {**NGRAM, "n": 0}, "at least 1", {"n": 1}),
    Fix("invalid-value", {**NGRAM, "image": None}, image(SHIPPED), on(SHIPPED)),
    Fix("version-unknown", {**NGRAM, **on("0.99.0")}, "validate --engine", on(SHIPPED)),
    Fix("invalid-value", {**NGRAM, **serve(gpu_memory_utilization=90)}, "0.9",
        serve(gpu_memory_utilization=0.9)),
    Fix("invalid-value", {**NGRAM, **speculative(prompt_lookup_min=4, prompt_lookup_max=2)}, "Swap",
        speculative(prompt_lookup_min=2, prompt_lookup_max=4)),
    Fix("limit-exceeded", {**NGRAM, "_text": f"name: {'[' * 99}{']' * 99}"}, "Flatten",
        {"_text": "name: a"}),
    Fix("secret-in-recipe", {**NGRAM, **serve(api_key="made-up-key")}, "Remove it", serve()),
    Fix("unknown-name", {**NGRAM, "waive": "n-beyond-blok"}, "`n-beyond-block`",
        {"waive": "n-beyond-block"}),
    Fix("unchecked", {"model": WITH_MTP}, "Add model.safetensors.index.json",
        {"model": {**WITH_MTP, "_index": MTP_INDEX}}),
    Fix("unchecked", {**NGRAM, "hardware": "MI300"}, "`MI300X`", {"hardware": "MI300X"}),
    Fix("folder-missing", {**NGRAM, "model": "./acme/target", "_hub": {}}, "leave out the ./",
        {"model": "acme/target"}),
    Fix("file-missing", {**NGRAM, **serve(chat_template="./a.jinja")}, "relative to the recipe",
        files("a.jinja", "{{ messages }}")),
    Fix("checkpoint-unreadable", {**NGRAM, "model": "./"}, "folder that holds", {"model": TARGET}),
    Fix("repo-missing", {**ON_HUB, "model": "acme/targte"}, "spelling", ON_HUB),
    Fix("repo-gated", {**ON_HUB, "_hub": {"gated": {"acme/target"}}}, "Accept its terms", ON_HUB),
    Fix("revision-missing", {**ON_HUB, "model": "acme/target@v9"}, "Name one that it has",
        {"model": "acme/target@main"}),
    Fix("hub-denied", {**ON_HUB, "_hub": {"status": 403}}, "permissions", ON_HUB),
    Fix("hub-rate-limited", {**ON_HUB, "_hub": {"status": 429}}, "Wait", ON_HUB),
    Fix("hub-unreachable", {**ON_HUB, "_hub": {"status": 500}}, "Check the network", ON_HUB),
    Fix("dataset-missing", {**NGRAM, "dataset": "gms8k"}, "`gsm8k`", {"dataset": "gsm8k"}),
    Fix("dataset-unreadable", {**NGRAM, "dataset": "./a.jsonl", **files("a.jsonl", '{"b\n')},
        "remove that row", files("a.jsonl", '"a"\n')),
    Fix("dataset-column", {**CSV, **files("a.csv", "x,y\na b,c d\n")}, "column: NAME",
        {"dataset": {"source": "./a.csv", "column": "x"}}),
    Fix("dataset-changed", {**NGRAM, "dataset": {"source": "./a.txt", "sha256": "0a" * 32},
                            **files("a.txt", "a")}, "update the hash",
        {"dataset": {"source": "./a.txt", "sha256": sha256(b"a").hexdigest()}}),
    Fix("rows-skipped", {**CSV, **files("a.csv", "prompt,y\na,1\n,2\n")}, "remove them",
        files("a.csv", "prompt,y\na,1\n")),
    Fix("fields-unsent", log(logit_bias={"1": 2}), "remove the rest", log()),
    Fix("no-effect", log() | reading(replay=True), "Remove `replay`", reading()),
    Fix("values-missing", log({"prompt": "Why?"}, chat=1) | reading(group_by="chat"), "Fill it in",
        files("a.jsonl", '{"prompt": "Why?", "chat": 2}')),
    Fix("placeholder-prompts", log(prompt="req_8f3a"), "real prompts", log()),
    Fix("tool-parser-missing", log(tools=[{"name": "add"}]),
        "`enable_auto_tool_choice: true` and `tool_call_parser: llama3_json`",
        serve(enable_auto_tool_choice=True, tool_call_parser="llama3_json")),
    Fix("sampling-unsupported", log(temperature=1, min_p=0.1) | reading(replay=True),
        "Remove `min_p`", log(temperature=1)),
    Fix("cpu-sampling", {**NGRAM, "image": None, "engine": "cpu", **load(temperature=0.7)},
        "temperature 0", load(temperature=0)),
    Fix("dataset-unreadable", {**CSV, **files("a.csv", FRENCH.encode("cp1252"))}, "UTF-8",
        files("a.csv", FRENCH)),
    Fix("too-few-rows", {**NGRAM, **load(prompts=41)}, "lower load.prompts", load(prompts=40)),
    Fix("engine-missing", {**NGRAM, "image": None, "engine": "cpuu"}, "`cpu`", {"engine": "cpu"}),
    Fix("floating-image", {**NGRAM, "image": "vllm/vllm-openai-rocm:latest"}, "release tag",
        on("0.27.1")),
    Fix("passes-fixed", {**NGRAM, **load(repeats=2, precision=0.1)}, "Remove one", load(repeats=2)),

    Fix("method-unknown", {}, "ngram", {"method": "ngram"}),
    Fix("method-unknown", {"draft": {"model_type": "medusa"}}, "another draft", {"draft": EAGLE3}),
    Fix("method-mismatch", {"draft": DSPARK, "method": "dflash"}, "`method: dspark`",
        {"method": "dspark"}),
    Fix("target-is-draft", {"model": DFLASH, "method": "dflash"}, "Give it as `draft`",
        {"model": TARGET, "draft": DFLASH}),
    Fix("draft-missing", {"method": "eagle3"}, "Add `draft:`", {"draft": EAGLE3}),
    Fix("draft-unused", {**NGRAM, "draft": EAGLE3}, "Remove `draft`", {"draft": None}),
    Fix("draft-unused", {**NGRAM, "draft": EAGLE3}, "or `method`", {"method": None}),
    Fix("draft-unused", {"method": "none", "n": 3}, "Remove them", {"n": None}),
    *(
        Fix(code, {"draft": {**EAGLE3, **odd}}, "trained for this model", {"draft": EAGLE3})
        for code, odd in (
            ("hidden-size-mismatch", {"hidden_size": 5120}),
            ("vocabulary-differs", {"vocab_size": 152064}),
            ("layer-out-of-range", {"eagle_aux_hidden_state_layer_ids": [2, 16, 33]}),
        )
    ),
    Fix("vocabulary-mismatch", {"draft": {**TARGET, "vocab_size": 32000}}, "same family",
        {"draft": TARGET}),
    Fix("aux-count-mismatch", tapping(1, 2, 3, 4), "Set the layer ids", tapping(1, 2, 3)),
    Fix("other-target", {"draft": {**DFLASH, "num_target_layers": 36}}, "fine-tuned or quantized",
        {"draft": DFLASH}),
    Fix("no-hidden-states", {"model": {**TARGET, "architectures": ["MixtralForCausalLM"]},
                             "draft": EAGLE3}, "with no `draft`", {**NGRAM, "draft": None}),
    Fix("no-mtp-layers", {"method": "mtp"}, "another method", NGRAM),
    Fix("no-mtp-layers", {"model": GEMMA, "method": "mtp", **on("0.28.0")}, "`-assistant`",
        {"draft": ASSISTANT}),
    Fix("mtp-weights-missing", {"model": {**WITH_MTP, "_index": MTP_INDEX[:1]}}, "kept them",
        {"model": {**WITH_MTP, "_index": MTP_INDEX}}),
    Fix("mtp-not-excluded", excluding("lm_head"), "exclude list", excluding("mtp.fc")),
    Fix("ngram-on-hybrid", {**NGRAM, "model": HYBRID}, "`mtp`", {"method": "mtp"}),
    Fix("ngram-on-hybrid", {**NGRAM, "model": {**HYBRID, "mtp_num_hidden_layers": 0}},
        "a trained draft", {"method": None, "draft": EAGLE3}),
    Fix("draft-unsupported", {"draft": {**EAGLE3, "speculators_model_type": "eagle"}}, "EAGLE-3",
        {"draft": EAGLE3}),
    Fix("method-unsupported", {"draft": {**DFLASH, "architectures": ["DSpineDraftModel"]}, "n": 7,
                               **on("0.35.0")}, "N=15", {"n": 15}),
    Fix("draft-rotary", {"draft": {**DFLASH, "speculators_model_type": "dflash",
                                   "transformer_layer_config": {"partial_rotary_factor": 0.25}}},
        "Remove the key", {"draft": {**DFLASH, "speculators_model_type": "dflash"}}),
    Fix("draft-dtype", {"draft": DFLASH, **serve(dtype="half")}, "`dtype: bfloat16`",
        serve(dtype="bfloat16")),
    Fix("n-not-multiple", {"model": {**TARGET, "num_nextn_predict_layers": 3}, "n": 5},
        "N=6 (or 3)", {"n": [6, 3]}),
    Fix("n-below-block", {"model": BUILT_IN, "n": 3}, "N=5", {"n": 5}),
    Fix("n-beyond-block", {"model": BUILT_IN, "n": 11}, "at 5", {"n": 5}),
    Fix("n-beyond-block", {"draft": DSPARK, "n": 15}, "at 7", {"n": 7}),
    Fix("token-budget", {"draft": DFLASH, **budget(8192, 1024)}, "to 22528", budget(22528, 1024)),
    Fix("token-budget", {"draft": DFLASH, **budget(512, 1024)}, "to 16384", budget(16384, 1024)),
    Fix("token-budget", {**NGRAM, **budget(512, 1024)}, "to 1024", budget(1024, 1024)),
    Fix("token-budget", {"draft": DFLASH, **on("0.32.0"), **budget(8, 4)}, "to 2063.",
        budget(2063, 4)),
    Fix("concurrency-capped", {"draft": DFLASH, **budget(256, 8), **load(concurrency=32)},
        "to 32, and max_num_batched_tokens to 2496", budget(2496, 32)),
    Fix("concurrency-capped", {**NGRAM, **load(concurrency=8, prompts=4)}, "four times",
        load(concurrency=8, prompts=32)),
    Fix("beyond-graphs", {"draft": DFLASH, **load(concurrency=33),
                          **serve(max_cudagraph_capture_size=512)},
        "max_cudagraph_capture_size to 528", serve(max_cudagraph_capture_size=528)),
    Fix("beyond-graphs", {**NGRAM, **load(concurrency=8), **serve(cudagraph_capture_sizes=[8])},
        "Add 32", serve(cudagraph_capture_sizes=[8, 32])),
    Fix("prompt-too-long", {**NGRAM, **load(max_tokens=9000)}, "Lower load.max_tokens", load()),
    Fix("prompt-too-long", {**NGRAM, **serve(max_model_len=512), **load(max_tokens=1024)},
        "raise max_model_len", serve(max_model_len=2048)),
    Fix("draft-context", {"draft": {**EAGLE3, "max_position_embeddings": 1024}, **on("0.24.0")},
        "within 1024", load(max_tokens=1000)),
    Fix("draft-context", {"model": WITH_MTP, **load(max_tokens=9000),
                          **serve(hf_overrides={"max_position_embeddings": 16384})},
        "within 8192", load(max_tokens=8000)),
    Fix("engine-too-old", {"draft": DSPARK, **on("0.24.0")}, "0.25.0", on("0.25.0")),
    Fix("engine-too-old", {"draft": MIXED, **on("0.25.1")}, "0.26", on("0.26.0")),
    Fix("engine-too-old", {"draft": {**MIXED, "architectures": ["DFlash2DraftModel"]},
                           **on("0.25.1")}, "0.28", on("0.28.0")),
    Fix("cpu-unsupported", {"draft": DSPARK, "image": None, "engine": "cpu"}, "GPU image",
        {"engine": None, **on("0.27.1")}),
    Fix("runner-conflict", {**NGRAM, **V2}, "Remove the variable", {"env": {}}),
    Fix("needs-package", {"method": "suffix"}, "0.34", on("0.34.0")),
    Fix("backend-unsupported", {**NGRAM, "model": GEMMA, **backends("FLASH_ATTN"), **on("0.28.0")},
        f"{TRITON}` under `serve`.", backends(TRITON)),
    Fix("backend-unsupported", {**NGRAM, "model": MLA, **backends("FLASHMLA")},
        "TRITON_MLA` under `serve`.", backends("TRITON_MLA")),
    Fix("backend-unsupported", {**NGRAM, "model": SPARSE, **WITH_AITER, **backends(TRITON)},
        "Remove", serve()),
    Fix("backend-unsupported", {"model": MLA, "draft": K3_DSPARK, **backends(draft=TRITON)},
        "TRITON_MLA` under `speculative`.", backends(draft="TRITON_MLA")),
    Fix("backend-unsupported", {"draft": MIXED, **backends("ROCM_ATTN", "FLASH_ATTN")},
        f"{TRITON}` under `serve` and under `speculative`", backends(TRITON, TRITON)),
    Fix("backend-unsupported", {"draft": DFLASH, **on("0.23.0"), **backends(draft=TRITON)},
        "ROCM_ATTN` under `speculative`", backends(draft="ROCM_ATTN")),
    Fix("kv-layout", {"model": GEMMA, "draft": MIXED, **backends(draft="ROCM_ATTN"),
                      **on("0.28.0")},
        f"{TRITON}` under `speculative`.", backends(draft=TRITON)),
    Fix("kv-layout", {"model": HYBRID, **V2, **backends("ROCM_ATTN")},
        f"{TRITON}` under `serve`.", backends(TRITON)),
    Fix("kv-layout", {**NGRAM, **backends("ROCM_AITER_FA"), **SHUFFLE}, "Remove", {"env": {}}),
    Fix("draft-kv-dtype", {"model": SPARSE, **WITH_AITER, "draft": DSPARK,
                           **serve(kv_cache_dtype="fp8_ds_mla")},
        "{kv_cache_dtype: auto}", speculative(kv_cache_dtype="auto")),
    Fix("draft-kv-dtype", {"model": SPARSE, **WITH_AITER, "draft": DSPARK,
                           **serve(kv_cache_dtype="fp8_ds_mla"),
                           **on("0.25.1")}, "Remove kv_cache_dtype", serve()),
    Fix("draft-backend-default", {"draft": DFLASH}, f"{TRITON}` under `speculative`.",
        backends(draft=TRITON)),
    Fix("draft-backend-default", {"draft": MIXED}, "under `serve` and under `speculative`",
        backends(TRITON, TRITON)),
    Fix("draft-backend-default", {"model": HYBRID, "draft": SLIDING, **load(concurrency=4)},
        f"{TRITON}` under `speculative`.", backends(draft=TRITON)),
    Fix("no-effect", {"draft": EAGLE3, **backends(draft=TRITON)}, "Remove the key", speculative()),
    Fix("no-effect", {"draft": EAGLE3, **serve(tp=2), **speculative(draft_tensor_parallel_size=1)},
        "Remove the key", speculative()),
    Fix("schedule-unsupported", {"draft": EAGLE3, **SCHEDULE}, "0.32", on("0.32.0")),
    Fix("schedule-slowed", {**NGRAM, **SCHEDULE}, "0.34", on("0.34.0")),
    Fix("schedule-slowed", {"draft": EAGLE3, **schedule(2), **on("0.33.0")}, "0.34", on("0.34.0")),
    Fix("schedule-slowed", {"draft": EAGLE3, **schedule(2), **on("0.32.0")},
        "to [[1, 4, 3], [5, 64, 1]].", schedule(1)),
    Fix("heads-not-divisible", {"draft": {**EAGLE3, "num_attention_heads": 24}, **serve(tp=16)},
        "of 1, 2, 4, 8.", serve(tp=8)),
    Fix("draft-parallelism", {"draft": TARGET, **serve(tp=4),
                              **speculative(draft_tensor_parallel_size=2)},
        "Remove", speculative()),
    Fix("draft-parallelism", {"model": MLA, "draft": K3_DSPARK, **serve(tp=8, dcp=8),
                              **cuda("0.28.0")}, "0.29", cuda("0.29.0")),
    Fix("pipeline-parallel", {"draft": EAGLE3, **serve(pp=2)}, "tensor parallelism", serve(tp=2)),
    Fix("boot-refused", {**NGRAM, **serve(logits_processors=["a:B"])}, "0.34", on("0.34.0")),
    Fix("partial-server", {**NGRAM, **serve(nnodes=2)}, "remove the flag", serve()),
    Fix("misplaced-key", {**NGRAM, **serve(port=8000)}, "Remove it", serve()),
    Fix("misplaced-key", {"draft": EAGLE3, **speculative(tensor_parallel_size=1)},
        "`draft_tensor_parallel_size`", speculative(draft_tensor_parallel_size=1)),
    Fix("empty-flag", {**NGRAM, **serve(enforce_eager=None)}, "`enforce_eager: true`",
        serve(enforce_eager=True)),
    Fix("unknown-flag", {**NGRAM, **serve(max_modle_len=4096)}, "`max_model_len`",
        serve(max_model_len=4096)),
    Fix("unknown-speculative-key", {**NGRAM, **speculative(prompt_lokup_max=4)},
        "`prompt_lookup_max`", speculative(prompt_lookup_max=4)),
    Fix("same-variant", {**NGRAM, "vary": [{"name": "a"}, {"name": "b"}]}, "change one",
        {"vary": [{"name": "a"}, {"name": "b", **serve(block_size=32)}]}),
    Fix("unfaithful-sampler", {"draft": EAGLE3, **speculative(rejection_sample_method="synthetic")},
        "Remove it", speculative()),
    Fix("flag-ignored", {**NGRAM, **serve(hf_overrides={"a": 1}, **{"hf_overrides.b": 2})},
        "one mapping", serve(hf_overrides={"a": 1, "b": 2})),
    Fix("unknown-speculative-key", {"method": "ngram", **speculative(num_speculative_token=3)},
        "`n`", {"n": 3, **speculative()}),
    Fix("hardware-differs", {**NGRAM, "hardware": "H100"}, "`hardware`", {"hardware": "MI300X"}),
    Fix("memory-tight", weighing(172), "lower max_model_len", serve(max_model_len=2048)),
    Fix("out-of-memory", weighing(200), "Raise tensor_parallel_size", serve(tp=2)),
]
# fmt: on


@pytest.fixture
def findings_of(project, cli, request):
    def findings(keys):
        keys = dict(keys)
        text, state = keys.pop("_text", ""), keys.pop("_hub", None)
        for name, content in keys.pop("_files", {}).items():
            project.write(name, content)
        if state is not None:
            hub = request.getfixturevalue("hub")
            hub.push("acme/target", checkpoint_files(TARGET))
            vars(hub).update({"status": None, "gated": set(), **state})
        path = project.recipe(**keys)
        path.write_text(path.read_text() + text)
        outcome = cli("validate", path, "--json", *["--offline"] * (state is None))
        return [Finding(**found) for found in outcome.json["findings"]]

    return findings


@pytest.mark.parametrize("fix", FIXES, ids=lambda fix: fix.code)
def test_a_suggested_fix_validates(findings_of, fix):
    suggested = [found.fix for found in findings_of(fix.faulty) if found.code == fix.code]
    assert suggested
    assert all(fix.says in text for text in suggested), suggested
    left = findings_of({**fix.faulty, **fix.edit})
    assert [found for found in left if found.severity == "error" or found.code == fix.code] == []


def test_every_code_before_a_boot_has_its_fix_tried():
    codes = {*READING, *RESOLVING, *PREFLIGHT}
    assert (
        codes - {fix.code for fix in FIXES} == WITHOUT_A_FIX | NOT_FROM_VALIDATE | FIXED_ELSEWHERE
    )


def test_the_codes_said_to_have_no_fix_have_none(project):
    findings = project.findings(**NGRAM, **on("0.99.0"), hardware="MI300X")
    assert {found.code for found in findings if not found.fix} == WITHOUT_A_FIX
