"""Read vLLM releases into specctl/methods/vllm_options.json, the tables of offline `validate`.

    python tools/read_vllm.py 0.36.0        add a release, which pip downloads
    python tools/read_vllm.py               read every release in the table again
    python tools/read_vllm.py --from DIR    take them from DIR/vllm-VERSION/vllm instead

Nothing of vLLM is run. What cannot be read for certain is left open, so that it refuses nothing.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from itertools import groupby
from pathlib import Path

from packaging.version import Version
from vllm_types import Types, parse

from specctl.methods.vllm_source import SPECULATIVE_SOURCE

TABLE = Path(__file__).parents[1] / "specctl" / "methods" / "vllm_options.json"
# A name that each table must have. Without it, the source has moved.
LANDMARKS = {
    "serve": "chat_template",
    "short": "tp",
    "speculative": "method",
    "backends": "TRITON_ATTN",
    "drafts": "Eagle3LlamaForCausalLM",
    "targets": "LlamaForCausalLM",
    "variables": "VLLM_CACHE_ROOT",
}
PLATFORMS = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in range(17, 40)]


def download(version, folder):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, *PLATFORMS, "--dest", folder, f"vllm=={version}"], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
    return folder / "vllm"


def read(package):
    types = Types(package)
    serve, short = types.flags()
    drafts, targets = architectures(package)
    tables = {
        "serve": serve,
        "short": short,
        "speculative": types.json_keys("SpeculativeConfig"),
        "backends": dict.fromkeys(backends(package), 1),
        "drafts": dict.fromkeys(drafts, 1),
        "targets": dict.fromkeys(targets, 1),
        "variables": dict.fromkeys(variables(package), 1),
    }
    for kind, landmark in LANDMARKS.items():
        if landmark not in tables[kind]:
            sys.exit(f"{package}: `{landmark}` is not among its {kind}, so the source has moved")
    return tables


def backends(package):
    for node in parse(package / "v1/attention/backends/registry.py").body:
        if isinstance(node, ast.ClassDef) and node.name == "AttentionBackendEnum":
            yield from (m.targets[0].id for m in node.body if isinstance(m, ast.Assign))


def architectures(package):
    drafts, targets = set(), set()
    for node in parse(package / "model_executor/models/registry.py").body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict() as rows):
                pairs = zip(rows.keys, rows.values, strict=True)
                names = {key.value for key, row in pairs if key and isinstance(row, ast.Tuple)}
                (drafts if "SPECULATIVE" in name else targets).update(names)
    # The speculative config renames some drafts before the registry sees them.
    for node in ast.walk(parse(package / SPECULATIVE_SOURCE)):
        match node:
            case ast.Constant(value=str(word)) if re.fullmatch(r"[A-Z]\w+(Model|LM)", word):
                drafts.add(word)
    return drafts - targets, targets


def variables(package):
    """Those of envs.py, and those that other files take from the environment themselves."""
    found = set()
    for node in ast.walk(parse(package / "envs.py")):
        match node:
            case ast.Constant(value=str(word)) if re.fullmatch(r"VLLM_[A-Z0-9_]+", word):
                found.add(word)
    read_directly = re.compile(r"""(?:environ|getenv|_ENV|_VAR)[\w.\s=(\[]*["'](VLLM_\w+)["']""")
    for file in package.rglob("*.py"):
        if "VLLM_" in (text := file.read_text()):
            found.update(read_directly.findall(text))
    return found


def unfold(table):
    """The stored spans, as each release's own tables."""
    return {
        minor: {
            kind: {
                name: takes
                for name, spans in table[kind].items()
                for first, last, takes in spans
                if Version(first) <= Version(minor) <= Version(last)
            }
            for kind in LANDMARKS
        }
        for minor in table["releases"]
    }


def fold(versions, tables):
    minors = sorted(versions, key=Version)
    parts = [f'"releases": {json.dumps({minor: versions[minor] for minor in minors})}']
    for kind in LANDMARKS:
        rows = []
        for name in sorted({name for minor in minors for name in tables[minor][kind]}):
            takes = {minor: tables[minor][kind].get(name) for minor in minors}
            runs = [(value, list(run)) for value, run in groupby(minors, takes.get)]
            spans = [[run[0], run[-1], value] for value, run in runs if value is not None]
            rows.append(f'  "{name}": {json.dumps(spans, sort_keys=True)}')
        parts.append(f'"{kind}": {{\n' + ",\n".join(rows) + "\n}")
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("versions", nargs="*", type=Version)
    parser.add_argument("--from", dest="unpacked", type=Path)
    parser.add_argument("--table", type=Path, default=TABLE)
    given = parser.parse_args()
    table = json.loads(given.table.read_text()) if given.table.exists() else {"releases": {}}
    versions, tables = table["releases"], unfold(table)
    for version in given.versions or list(map(Version, versions.values())):
        minor = f"{version.major}.{version.minor}"
        with tempfile.TemporaryDirectory() as folder:
            unpacked = given.unpacked and given.unpacked / f"vllm-{version}" / "vllm"
            tables[minor] = read(unpacked or download(version, Path(folder)))
        versions[minor] = str(version)
        print(version, ", ".join(f"{len(names)} {kind}" for kind, names in tables[minor].items()))
    given.table.write_text(fold(versions, tables))


if __name__ == "__main__":
    main()
