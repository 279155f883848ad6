"""A draft that ships in a subfolder of its model becomes a `draft` like any other.

The server is given the subfolder itself, so this works on every vLLM release.
"""

from specctl.common import paths
from specctl.common.findings import Finding, KeyPath, error
from specctl.lock.hub import is_subfolder
from specctl.lock.model import Lock
from specctl.methods.catalog import METHODS
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.drafts import built_in_methods
from specctl.methods.versions import Releases
from specctl.recipe.model import Candidate

# vLLM takes `subfolder`, and without a draft it looks in the one that is named after the method.
SUBFOLDER_BY_METHOD = Releases("0.35")


def inside(reference: str, subfolder: str) -> str:
    """A subfolder of a folder, or of a repository at the same revision."""
    name, at, revision = (
        (reference, "", "") if paths.is_local(reference) else reference.partition("@")
    )
    return f"{name.rstrip('/')}/{subfolder}{at}{revision}"


def follow_subfolder(
    lock: Lock,
    target: Checkpoint | None,
    candidate: Candidate,
    at: KeyPath,
    findings: list[Finding],
) -> KeyPath:
    """Rewrite the candidate's `draft`, and return the key that named it."""
    model, given = lock.model, candidate.speculative.get("subfolder")
    if given is None:
        if _ships_draft(lock, target, candidate):
            candidate.draft = inside(model, str(candidate.method))
            return (*at, "method")
        return (*at, "draft")
    key = (*at, "speculative", "subfolder")
    subfolder = str(given).removeprefix("./").rstrip("/")
    parent = candidate.draft or model
    if not is_subfolder(subfolder):
        fix = "Name a folder inside the model, such as `eagle3`. Give any other folder as `draft`."
        findings.append(error("invalid-value", f"`subfolder` cannot be {given!r}.", fix, key))
    elif not paths.is_local(parent) and "/" not in parent.partition("@")[0]:
        message = f"`{parent}` has no owner, so a subfolder of it cannot be named."
        findings.append(error("invalid-value", message, "Write OWNER/NAME.", key))
    else:
        candidate.draft = inside(parent, subfolder)
        del candidate.speculative["subfolder"]
    return key


def _ships_draft(lock: Lock, target: Checkpoint | None, candidate: Candidate) -> bool:
    method = candidate.method
    if candidate.draft or lock.train or not (target and method):
        return False
    takes_one = METHODS[method].draft == "required" or method == "dspark"
    return takes_one and method in target.subfolders and method not in built_in_methods(target)
