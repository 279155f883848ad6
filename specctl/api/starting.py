"""Writing a first recipe."""

import json
from pathlib import Path
from typing import Any

from specctl.api.recipes import open_source
from specctl.common.errors import closest
from specctl.common.progress import log
from specctl.engine.gpus import all_gpus
from specctl.lock.hub import split_revision
from specctl.methods.catalog import METHODS
from specctl.recipe import tree
from specctl.recipe.model import Recipe
from specctl.recipe.spelling import hub_id
from specctl.registry.find import builtin_recipes, known_drafts, known_models
from specctl.render.templates import render

SCHEMA_FILE = "specctl.schema.json"

_DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_IMAGES = {"rocm": "vllm/vllm-openai-rocm:v0.27.1", "cuda": "vllm/vllm-openai:v0.27.1"}


def schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps({**dialect, **Recipe.model_json_schema()}, indent=2) + "\n"


def default_file(model: str | None) -> Path:
    return Path(
        f"{Path(split_revision(hub_id(model))[0]).name.lower() if model else 'recipe'}.yaml"
    )


def first_recipe(model: str | None) -> str:
    """With every draft that is known for the model; with none, ngram, which needs none."""
    model = hub_id(model or _DEMO_MODEL)
    drafts = known_drafts(model)
    if drafts and "/" not in model:
        model = str(drafts[0]["model"])
    if not drafts and model != _DEMO_MODEL:
        similar = closest(model, known_models())
        hint = f" The closest model with drafts is {similar}." if similar else ""
        log.warning("No draft is known for %s, so the recipe uses ngram.%s", model, hint)
    # Flags are taken only from specctl's own recipes: another's would need consent.
    studied = next((row["recipe"] for row in drafts if row["recipe"] in builtin_recipes()), None)
    serve = open_source(studied).recipe.serve if studied else {}
    is_demo = model == _DEMO_MODEL
    platform = next((gpu.platform for gpu in all_gpus()), "rocm")
    return render(
        "init.yaml.j2",
        schema=f"./{SCHEMA_FILE}",
        model=tree.dump([model]).strip().removeprefix("- "),
        candidates=[_candidate(row) for row in drafts or [{"method": "ngram", "draft": None}]],
        engine="engine: cpu" if is_demo else f"image: {_IMAGES[platform]}",
        serve=tree.dump({"serve": serve}) if serve else None,
        dataset="edits" if is_demo else "gsm8k",
        max_tokens=64 if is_demo else 1024,
    )


def _candidate(row: dict[str, Any]) -> dict[str, list[str]]:
    sweep = list(METHODS[row["method"]].sweep) if row["method"] else None
    keys = {"method": row["method"], "draft": row["draft"], "n": sweep}
    lines = tree.dump({key: value for key, value in keys.items() if value}).splitlines()
    if sweep:
        lines[-1] += "  # proposal lengths: each is one boot"
    return {"lines": lines}
