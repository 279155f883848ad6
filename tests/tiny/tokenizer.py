"""The SmolLM2 tokenizer and chat template, which every tiny target borrows."""

import json
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")

VOCAB_SIZE = 49152
SPECIAL_TOKEN_IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}


def copy_tokenizer(folder):
    for name in FILES:
        shutil.copyfile(_download(name), folder / name)


def word_ids(words):
    vocabulary = json.loads(_download("tokenizer.json").read_bytes())["model"]["vocab"]
    # Byte-level BPE spells a leading space as "Ġ".
    return [vocabulary[f"Ġ{word}"] for word in words]


def _download(name):
    return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))
