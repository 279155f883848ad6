"""The Jinja templates in templates/."""

import json
import shlex
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from specctl.common import paths
from specctl.common.text import printable


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(paths.bundled("templates")),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["printable"] = printable
    environment.filters["shell"] = lambda value: shlex.quote(str(value))
    environment.filters["yaml"] = lambda value: json.dumps(value, ensure_ascii=False)
    environment.filters["comment"] = lambda text: " ".join(str(text).split())
    return environment.get_template(template).render(values)
