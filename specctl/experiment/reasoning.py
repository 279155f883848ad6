"""An answer's text holds its reasoning between these tags, whether or not vLLM parsed it out."""

_OPEN, _CLOSE = "<think>", "</think>"


def with_reasoning(reasoning: str, content: str) -> str:
    return f"{_OPEN}{reasoning}{_CLOSE}{content}" if reasoning else content


def without_reasoning(text: str) -> str:
    if text.lstrip().startswith(("{", "[")):  # JSON may quote the tag.
        return text
    _, closed, content = text.partition(_CLOSE)  # A chat template may have opened it.
    return content if closed or text.lstrip().startswith(_OPEN) else text
