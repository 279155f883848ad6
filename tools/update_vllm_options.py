"""Add releases to specctl/methods/vllm_options.json.

    python tools/update_vllm_options.py vllm-0.36.0 ...

Each argument is an unpacked source distribution, named as PyPI names it.
"""

import json
import sys
from pathlib import Path

from packaging.version import Version

from specctl.engine.installed import options_in

TABLE = Path(__file__).parents[1] / "specctl" / "methods" / "vllm_options.json"


def main(sources):
    table = json.loads(TABLE.read_text())
    for source in map(Path, sources):
        version = Version(source.name.removeprefix("vllm-"))
        minor = f"{version.major}.{version.minor}"
        table["releases"] = sorted({*table["releases"], minor}, key=Version)
        options = options_in(source / "vllm")
        if options is None:
            sys.exit(f"{source}: the flags have moved; update FLAG_SOURCES in methods/options.py")
        for kind in ("serve", "speculative"):
            for name in getattr(options, kind):
                seen = sorted([*table[kind].get(name, []), minor], key=Version)
                table[kind][name] = [seen[0], seen[-1]]
    parts = [f'"releases": {json.dumps(table["releases"])}']
    for kind in ("serve", "speculative"):
        rows = (f'  "{name}": {json.dumps(span)}' for name, span in sorted(table[kind].items()))
        parts.append(f'"{kind}": {{\n' + ",\n".join(rows) + "\n}")
    TABLE.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
