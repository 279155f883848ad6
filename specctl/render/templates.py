"""The Jinja templates in templates/."""

import json
import re
import shlex
from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from specctl.common import paths
from specctl.common.text import one_line, printable


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache  # It keeps the templates that it has compiled.
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(paths.bundled("templates")),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["printable"] = printable
    environment.filters["prose"] = _prose
    environment.filters["shell"] = shell_word
    environment.filters["yaml"] = yaml_string
    environment.filters["comment"] = lambda text: one_line(" ".join(str(text).split()))
    return environment


def _prose(text: str) -> Markup:
    """HTML in which what stood between backticks is code. The rest stays text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def shell_word(value: object) -> str:
    """One word for any POSIX shell. `printf` supplies what could drive a terminal."""

    def spelled_out(match: re.Match[str]) -> str:
        if printable(match[0]) == match[0]:
            return match[0]
        octal = "".join(f"\\{byte:03o}" for byte in match[0].encode(errors="surrogatepass"))
        return f"'\"$(printf '{octal}')\"'"  # shlex has put it between single quotes.

    return re.sub("[^ -~]", spelled_out, shlex.quote(str(value)))


def yaml_string(value: object) -> str:
    """JSON's string, but YAML also needs characters such as DEL and U+2028 escaped."""
    quoted = json.dumps(str(value), ensure_ascii=False)
    quoted = quoted.replace("{{", "{\\x7b")  # not Helm's to fill
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
