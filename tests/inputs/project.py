"""A folder of recipes, prompts and checkpoints that hold metadata only."""

import json

from specctl.api.recipes import validate
from specctl.lock.build import Purpose
from specctl.recipe.source import read_source
from specctl.recipe.tree import dump
from specctl.runner.preflight import check

TARGET = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 151936,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}
EAGLE3 = {**TARGET, "architectures": ["Eagle3LlamaForCausalLM"], "num_hidden_layers": 1}
DFLASH = {
    **TARGET,
    "architectures": ["DFlashDraftModel"],
    "num_hidden_layers": 5,
    "block_size": 16,
    "dflash_config": {"target_layer_ids": [1, 15, 29]},
}
DSPARK = {**TARGET, "architectures": ["Qwen3DSparkModel"], "num_hidden_layers": 5, "block_size": 7}
ASSISTANT = {"model_type": "gemma4_assistant", "backbone_hidden_size": 4096}
WITH_MTP = {**TARGET, "num_nextn_predict_layers": 1}


def image(version):
    return f"vllm/vllm-openai-rocm:v{version}"


def safetensors(shapes, weights=b""):
    entry = {"dtype": "BF16", "data_offsets": [0, 0]}
    header = json.dumps({name: {**entry, "shape": shape} for name, shape in shapes.items()})
    return len(header).to_bytes(8, "little") + header.encode() + weights


def checkpoint_files(config):
    """The keys `_tensors` and `_index` become files of their own."""
    config = dict(config)
    files = {}
    if shapes := config.pop("_tensors", None):
        files["model.safetensors"] = safetensors(shapes)
    if names := config.pop("_index", None):
        index = {
            "metadata": {"total_size": config.pop("_bytes", 10**9)},
            "weight_map": dict.fromkeys(names, "model-1.safetensors"),
        }
        files["model.safetensors.index.json"] = json.dumps(index).encode()
    return {**files, "config.json": json.dumps(config).encode()}


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "recipe.yaml"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def checkpoint(self, name, config):
        for old in self.folder.glob(f"{name}/*"):
            old.unlink()
        for file, content in checkpoint_files(config).items():
            self.write(f"{name}/{file}", content)
        return f"./{name}"

    def recipe(self, **keys):
        """`model` and `draft` may be configs. None leaves a key out."""
        self.write("prompts.txt", "".join(f"Question {number}?\n" for number in range(40)))
        keys = {"model": TARGET, "image": image("0.27.1"), "dataset": "./prompts.txt", **keys}
        for key, name in (("model", "target"), ("draft", "draft")):
            if isinstance(keys.get(key), dict):
                keys[key] = self.checkpoint(name, keys[key])
        return self.write(self.path.name, dump({k: v for k, v in keys.items() if v is not None}))

    def findings(self, **keys):
        return validate(self.recipe(**keys), offline=True).findings

    def check(self, path=None, overrides=(), offline=False, **options):
        return check(read_source(path or self.path, overrides), Purpose(offline), **options)

    def lock(self, **keys):
        return self.check(self.recipe(**keys)).resolved.lock


def problems(findings):
    return [found.code for found in findings if found.severity != "note"]


def only(findings, code):
    matches = [found for found in findings if found.code == code]
    assert len(matches) == 1, findings
    return matches[0]
