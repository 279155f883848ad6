"""The recipe's keys. A lock is a recipe with `pins`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)

from specctl.common import limits
from specctl.common.errors import suggest
from specctl.common.model import StrictModel
from specctl.common.values import (
    NUMBER,
    SWEEP,
    Name,
    Real,
    Sha256,
    Text,
    matching,
    mistake,
    one_or_more,
)
from specctl.experiment.slo import Slo
from specctl.formats import FORMAT
from specctl.methods.catalog import BASELINE, METHODS, OTHER_METHODS
from specctl.methods.versions import SHIPPED_IMAGES
from specctl.recipe.load import Concurrency, Cost, Load, Temperature
from specctl.recipe.pins import Pins, VariantPins
from specctl.recipe.servers import AS_SERVED, BASELINE_SERVER, BOOT_KEYS, Servers
from specctl.recipe.train import Train

CANDIDATE_KEYS = ("method", "draft", "n", "speculative")

_MOST_VARIANTS = 32
_DRAFT = "The draft model: a hub id, `id@revision`, `id/subfolder`, or a folder."
_METHOD = f"One of {', '.join(f'`{name}`' for name in METHODS)}. Default: read from the draft."
_N = (
    "vLLM's `num_speculative_tokens`: one value or a list. Default: the method's usual values, "
    "as far as the draft allows."
)


def _known_method(name: str) -> str:
    if name in OTHER_METHODS:
        message = f"specctl does not run the method `{name}`, because {OTHER_METHODS[name]}"
        raise mistake(message, f"Use one of {', '.join(METHODS)}.")
    if name.lower().replace("-", "") == "peagle":
        fix = "Write `method: eagle3` and `speculative: {parallel_drafting: true}`."
        raise mistake("vLLM has no method for P-EAGLE; up to 0.33, it runs one as EAGLE-3", fix)
    if name not in METHODS:
        raise mistake(f"there is no method `{name}`", suggest(name.lower(), METHODS))
    return name


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise mistake(
            f"there is no encoding `{name}`", "Use a Python codec name, such as cp1252."
        ) from None
    return name


Encoding = Annotated[Text, AfterValidator(_known_encoding)]
N = Annotated[int, Field(ge=1, le=limits.MAX_N), NUMBER]
Ns = Annotated[list[N], *SWEEP, one_or_more(N)]
MethodName = Annotated[
    str, AfterValidator(_known_method), Field(json_schema_extra={"enum": [*METHODS]})
]
Flags = dict[Annotated[str, matching(r"^[A-Za-z][\w.+-]*$", "the name of a vLLM option")], Any]
_Variable = Annotated[
    str, matching(r"^[A-Za-z_][A-Za-z0-9_]*$", "a name of letters, digits and underscores")
]
_Value = Annotated[str, matching(r"^[^\x00]*$", "text with no NUL character")]
EnvChanges = Annotated[
    dict[_Variable, _Value | None],
    BeforeValidator(lambda env: env, json_schema_input_type=dict[str, str | float | bool | None]),
]
Env = Annotated[
    dict[_Variable, _Value],
    BeforeValidator(lambda env: env, json_schema_input_type=dict[str, str | float | bool]),
]


class Candidate(StrictModel):
    """One way to speculate."""

    name: Name | None = Field(
        None,
        description="Its name in results and in `--candidate`. Default: the method, made unique.",
    )
    method: MethodName | None = Field(None, description=_METHOD)
    draft: Text | None = Field(None, description=_DRAFT)
    n: Ns | None = Field(None, description=_N)
    speculative: Flags = Field({}, description="Other keys of `--speculative-config`.")
    serve: Flags = Field(
        {},
        description="Flags to add to the top-level ones; `null` removes one. Its baseline gets "
        "them too.",
    )
    env: Env = Field(
        {}, description="Variables to add to the top-level ones. Its baseline gets them too."
    )


class Dataset(StrictModel):
    """Where prompts come from."""

    source: Text = Field(
        description="A built-in name, a file, or `hf://datasets/OWNER/NAME[@REVISION]/FILE`."
    )
    name: Name | None = Field(
        None, description="Its name in results. Default: the built-in name or the file's stem."
    )
    column: Text | None = Field(
        None,
        description="The field that holds the prompt; `a.b` means `b` inside `a`. Default: found "
        "by name.",
    )
    template: str | None = Field(
        None, description="The message to send, in which `{text}` stands for the prompt."
    )
    sha256: Sha256 | None = Field(None, description="The hash that the file must have.")
    replay: bool | None = Field(
        None,
        description="Whether a row's own sampling values and `max_tokens` override those under "
        "`load` (`true`) or are ignored (`false`). Default: they apply where `load` "
        "states none.",
    )
    group_by: Text | None = Field(
        None, description="The field that joins rows into a conversation, such as a session id."
    )
    reference: Text | None = Field(
        None,
        description="The field that holds the right answer, for the accuracy check. If its text "
        "ends as in `#### 18`, the answer is that number.",
    )
    by: Text | None = Field(
        None,
        description="The field by which results are split. Default: `category`, if there is one.",
    )
    images: bool | None = Field(
        None,
        description="Whether to use rows that have images. Default: if the model takes images.",
    )
    encoding: Encoding | None = Field(
        None, description="The encoding of a file that is not Unicode, such as `cp1252`."
    )
    public: bool | None = Field(
        None,
        description="Whether its prompts and answers may be uploaded, published and shown in "
        "reports. Default: `true` for built-in datasets, and for those on the hub that are "
        "neither private nor gated.",
    )

    @property
    def read_with(self) -> dict[str, Any]:
        """Those of its optional keys that change the prompts."""
        keys = ("replay", "group_by", "reference", "by", "encoding")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @model_validator(mode="after")
    def _template_has_a_place(self) -> Self:
        if self.template is not None and "{text}" not in self.template:
            raise mistake(
                "the template has no `{text}`, so the prompt would not be sent",
                "Put {text} where the prompt goes.",
                "template",
            )
        return self


class Expectation(StrictModel):
    """A figure to compare a run with, such as a published one."""

    candidate: Name | None = Field(None, description="The candidate that it is for.")
    n: N | None = Field(None, description="The N that it is for.")
    dataset: Text | None = Field(None, description="The dataset that it is for.")
    concurrency: Concurrency | None = Field(None, description="The concurrency that it is for.")
    temperature: Temperature | None = Field(None, description="The temperature that it is for.")
    speedup: Real | None = Field(None, gt=0, description="The expected speed-up.")
    mean_accepted_length: Real | None = Field(
        None, ge=1, description="The expected acceptance length."
    )
    averaged_over: Literal["steps", "requests"] | None = Field(
        None,
        description="Whether that length is a mean over `steps` or `requests`. Default: `steps`, "
        "as in vLLM.",
    )
    hardware: Text | None = Field(None, description="The GPU on which it was measured.")
    source: Text | None = Field(None, description="Where it was published.")

    @property
    def length_figure(self) -> str:
        """The figure of a result that its `mean_accepted_length` is compared with."""
        return "mean_accepted_length" + "_by_request" * (self.averaged_over == "requests")


class Variant(StrictModel):
    """Another image, engine, flags or variables, under which every candidate is measured."""

    name: Name = Field(
        description="Its name. A variant with no other key is the recipe as it stands."
    )
    image: Text | None = Field(None, description="Replaces the top-level image or engine.")
    engine: Text | None = Field(None, description="Replaces the top-level image or engine.")
    serve: Flags = Field(
        {},
        description="Flags to add or change; `null` removes one. A candidate's own flags override "
        "them.",
    )
    env: EnvChanges = Field({}, description="Variables to add or change; `null` removes one.")
    pins: VariantPins | None = Field(None, description="Written by `specctl lock`.")

    @property
    def own_engine(self) -> str | None:
        return self.image or self.engine

    def inherited(self, pins: Pins) -> VariantPins:
        """For a variant added to a lock. What that lock derived holds for its own engine only."""
        stated = {*self.serve, *self.env}
        kept = [one for one in pins.derived if one.name not in stated and not self.own_engine]
        return VariantPins(derived=kept)

    @model_validator(mode="after")
    def _one_engine(self) -> Self:
        _require_one_engine(self.image, self.engine)
        return self


def _require_one_engine(image: str | None, engine: str | None) -> None:
    if image and engine:
        message = "`image` and `engine` are both given, but a server runs from only one"
        raise mistake(message, "Keep one of them.", "engine")


def _model_or_servers(schema: dict[str, Any]) -> None:
    schema["required"].remove("model")
    schema["anyOf"] = [{"required": ["model"]}, {"required": ["servers"]}]


class Recipe(StrictModel):
    """What to measure: a model, ways to speculate, an engine and prompts."""

    model_config = ConfigDict(json_schema_extra=_model_or_servers)

    version: int = Field(
        FORMAT,
        ge=1,
        le=FORMAT,
        strict=True,
        description="The format's version, which a recipe need not state.",
    )
    name: Name | None = Field(
        None, description="Names the runs and the MLflow experiment. Default: the file's stem."
    )
    description: str | None = Field(
        None, description="Free text, which registries show and search."
    )
    model: Text = Field(
        description="The target model: a hub id, `id@revision`, or a folder. A folder starts with "
        "`./`, `../`, `/` or `~`, and is relative to the recipe."
    )
    draft: Text | None = Field(None, description=_DRAFT)
    method: MethodName | None = Field(None, description=_METHOD)
    n: Ns | None = Field(None, description=_N)
    speculative: Flags = Field({}, description="Other keys of `--speculative-config`.")
    candidates: list[Candidate] | None = Field(
        None,
        min_length=1,
        max_length=limits.SWEEP_BOOTS,
        description="Several ways to speculate, in place of the top-level `method`, `draft`, `n` "
        "and `speculative`.",
    )
    image: Text | None = Field(
        None, description="A container image with vLLM, or an Apptainer `.sif` file."
    )
    engine: Text | None = Field(
        None,
        description="In place of `image`: `cpu` (a CPU build that specctl installs), `system` "
        "(`vllm` on PATH), or the path of a `vllm` executable.",
    )
    servers: Servers | None = Field(
        None,
        description="In place of `image`: the names and URLs of running servers, one of them "
        "named `baseline`. `model` is then optional.",
    )
    serve: Flags = Field(
        {},
        description="Flags of `vllm serve`. `true` gives `--flag`, `false` gives `--no-flag`, and "
        "a mapping gives JSON. A `./` file is hashed and mounted; an absolute path "
        "is the engine's own.",
    )
    env: Env = Field(
        {},
        description="The server's environment variables. `NAME: ${NAME}` takes one from your "
        "shell.",
    )
    vary: list[Variant] | None = Field(
        None,
        min_length=1,
        max_length=_MOST_VARIANTS,
        description="Images, engines, flags or variables to compare in one run.",
    )
    hardware: Text | None = Field(
        None,
        description="The GPU that the recipe is meant for, such as `MI300X`. It is used for the "
        "memory estimate, and compared with the host's.",
    )
    dataset: Annotated[list[Dataset], Field(min_length=1), one_or_more(Dataset | str)] = Field(
        description="The prompts: a built-in name, a file, a mapping, or a list of these."
    )
    load: Load = Field(
        default_factory=Load,
        description="How requests are sent. Default: as a deployment would get them.",
    )
    slo: Slo | None = Field(None, description="Latency limits that a setting must meet.")
    cost: Cost | None = Field(None, description="The price of a GPU, and the traffic to serve.")
    expect: list[Expectation] = Field([], description="Figures to compare the run with.")
    waive: Annotated[list[str], one_or_more(str)] = Field(
        [], description="Codes of findings to let pass."
    )
    private: bool = Field(
        False,
        description="Keep prompts and answers out of the run folder too, and store only hashes.",
    )
    network: bool = Field(False, description="Give the container the host's network.")
    train: Train | None = Field(None, description="Makes it a recipe for `specctl train`.")
    pins: Pins | None = Field(None, description="Written by `specctl lock`.")

    _source: Any = PrivateAttr(None)  # for the Python API: the file that it was loaded from

    @model_validator(mode="before")
    @classmethod
    def _servers_know_their_model(cls, keys: Any) -> Any:
        return (
            {"model": AS_SERVED, **keys} if isinstance(keys, dict) and "servers" in keys else keys
        )

    @model_validator(mode="after")
    def _servers_are_not_booted(self) -> Self:
        for key in BOOT_KEYS if self.servers else ():
            if getattr(self, key) and not (key == "candidates" and self.pins):
                fix = f"Remove `{key}`: a running server is measured as it is."
                raise mistake("this key cannot be used together with `servers`", fix, key)
        if self.servers and self.all_candidates()[0].method == BASELINE:
            fix = "Name the method that the other servers use, or remove the key."
            raise mistake(f"only the server named `{BASELINE_SERVER}` has no method", fix, "method")
        return self

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        _require_one_engine(self.image, self.engine)
        lacking = [variant.name for variant in self.vary or () if not variant.own_engine]
        if not (self.image or self.engine or self.servers) and (lacking or not self.vary):
            raise mistake(
                "the recipe names no `image` or `engine`"
                + (f" for `{lacking[0]}`" if lacking else ""),
                f"Add `image: {SHIPPED_IMAGES['rocm']}`, `engine: system` or `engine: cpu`.",
                "vary" if lacking else "",
            )
        for key in CANDIDATE_KEYS:
            if self.candidates and getattr(self, key):
                message = "this key cannot be at the top level of a recipe that has `candidates`"
                raise mistake(message, "Move it into a candidate.", key)
        for key in ("candidates", "vary"):
            names = [item.name for item in getattr(self, key) or () if item.name]
            if twice := {name for name in names if names.count(name) > 1}:
                message = f"two entries are named `{min(twice)}`, but names must be unique"
                raise mistake(message, "Rename one of them.", key)
        if self.vary and self.train:
            message = "training uses one server, so it cannot have variants"
            raise mistake(message, "Remove `vary` or `train`.", "vary")
        if not self.pins and any(variant.pins for variant in self.vary or ()):
            message = "`pins` are allowed only in a lock file"
            raise mistake(message, "Remove them from the variants.", "vary")
        if self.load.finds_capacity and not self.slo:
            message = "`rate: max` finds the highest rate that meets the `slo`, but there is none"
            raise mistake(message, "Add `slo`, as in `slo: {ttft_ms: 500, tpot_ms: 30}`.", "load")
        return self

    def all_candidates(self) -> list[Candidate]:
        """`candidates`, or the one that the top-level keys stand for."""
        if self.servers:
            method = self.candidates[0].method if self.candidates else self.method
            return [Candidate(name=n, method=method) for n in self.servers if n != BASELINE_SERVER]
        return self.candidates or [Candidate(**{key: getattr(self, key) for key in CANDIDATE_KEYS})]

    def serve_for(self, candidate: Candidate) -> dict[str, Any]:
        """A candidate's flags. A null value takes a top-level flag away."""
        merged = {**self.serve, **candidate.serve}
        return {flag: value for flag, value in merged.items() if value is not None}

    def env_for(self, candidate: Candidate) -> dict[str, str]:
        return {**self.env, **candidate.env}

    @property
    def variants(self) -> list[Variant]:
        """`vary`, or one variant that has no name and changes nothing."""
        return self.vary or [Variant.model_construct(name="")]

    def each_variant(self) -> list[Self]:
        return [self.with_variant(variant) for variant in self.variants]

    def under(self, name: str | None) -> Self:
        """The recipe with the variant of that name, or itself if it has no such variant."""
        return next((self.with_variant(one) for one in self.variants if one.name == name), self)

    def with_variant(self, variant: Variant) -> Self:
        """A recipe with no `vary`: the variant laid over the top-level keys, and over the pins."""
        if not variant.name:
            return self
        plain = self.model_copy(update={"vary": None}).without_derived()
        for section, laid in ((plain.serve, variant.serve), (plain.env, variant.env)):
            taken_away = {key for key in section if laid.get(key, True) is None}
            section.update(laid)  # type: ignore[arg-type]
            for key in taken_away:
                del section[key]
        plain.env = {name: value for name, value in plain.env.items() if value is not None}
        if variant.own_engine:
            plain.image, plain.engine = variant.image, variant.engine
        if plain.pins:
            pins, sections = variant.pins or variant.inherited(plain.pins), plain.sections
            # One that has no place here is dropped, as consent has not seen it.
            placed = [derived for derived in pins.derived if derived.section in sections]
            own = dict(pins) if variant.own_engine else {}
            plain.pins = plain.pins.model_copy(update={**own, "derived": placed})
            for derived in placed:
                if sections[derived.section].get(derived.name) is None:
                    sections[derived.section][derived.name] = derived.value
        return plain

    def without_derived(self) -> Self:
        """A copy of a lock with only the flags and variables that its recipe had."""
        written = self.model_copy(deep=True)
        sections = written.sections
        for derived in written.pins.derived if written.pins else ():
            if sections.get(derived.section, {}).get(derived.name, ...) == derived.value:
                del sections[derived.section][derived.name]
        return written

    @property
    def sections(self) -> dict[str, dict[str, Any]]:
        """Where a lock puts what it derives, by `Derived.section`."""
        sections: dict[str, dict[str, Any]] = {"serve": self.serve}
        for candidate in self.candidates or ():
            for name in ("serve", "env", "speculative"):
                sections[f"{candidate.name}.{name}"] = getattr(candidate, name)
        return sections
