"""Having the recipe's own vLLM build every setting's config, before any download or boot."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from specctl.common import paths
from specctl.common.codes import Runtime
from specctl.common.errors import FindingsError, ObstacleError, SpecctlError
from specctl.common.files import hash_data, hash_file, read_cached, write_cached
from specctl.common.findings import Finding, passes, tidy
from specctl.common.progress import count, log
from specctl.engine.claims import usable_gpus
from specctl.engine.gpus import VISIBILITY_VARIABLES
from specctl.engine.identify import identity
from specctl.engine.launch import Engine
from specctl.engine.questions import SCRIPTS, Answer, Question, ask, with_python
from specctl.engine.ready import make_ready
from specctl.experiment.machine import Gpu
from specctl.experiment.setting import Setting
from specctl.lock.configs import configs_pin, write_configs
from specctl.lock.resolved import Resolved, ResolvedVariant
from specctl.planning.command import inputs_of, serve_command
from specctl.planning.settings import baselines_of, settings_of
from specctl.recipe.secrets import placeholder
from specctl.runner.boot.kit import environment, with_secrets
from specctl.runner.engine_check.refusals import findings_of, not_asked, variations
from specctl.runner.given import from_shell
from specctl.runner.options import RunOptions
from specctl.runner.preflight import Checked
from specctl.runner.runs.identity import machine_for

_DOUBT_LASTS = 3600  # seconds for which an engine that could not tell is not asked again


def with_answers(checked: Checked, offline: bool, runtime: Runtime) -> list[Finding]:
    """For `validate`: its findings, and the engine's."""
    resolved, options = checked.resolved, RunOptions(offline=offline, runtime=runtime)
    if resolved.lock.servers:  # They have started already.
        return checked.findings

    def asked(part: ResolvedVariant) -> list[Finding]:
        try:
            gpus = _gpus(part, options)
            engine = make_ready(part, options.offline, options.runtime)
            return _findings(part, settings_of(part.lock), engine, gpus, options)
        except SpecctlError as obstacle:
            return [not_asked(part, obstacle.message, obstacle.fix)]

    found = resolved.of_each_variant(asked)
    return resolved.source.locate(tidy([*checked.findings, *found], resolved.lock.waive))


def require_accepted(resolved: Resolved, settings: Sequence[Setting], options: RunOptions) -> None:
    """For a run: raise if vLLM refuses a setting, or the engine cannot be had at all."""

    def asked(part: ResolvedVariant) -> list[Finding]:
        own = [one.without_variant() for one in settings if one.variant == part.name]
        if not own:
            return []
        engine = make_ready(part, options.offline, options.runtime)
        try:
            return _findings(part, own, engine, _gpus(part, options), options)
        except SpecctlError as obstacle:
            return [not_asked(part, obstacle.message, obstacle.fix)]

    found = resolved.source.locate(tidy(resolved.of_each_variant(asked), resolved.lock.waive))
    if not passes(found):
        raise FindingsError([refusal for refusal in found if refusal.severity == "error"])
    for remark in found:
        log.info("%s [%s] %s", remark.severity, remark.code, remark.message)


def _gpus(resolved: ResolvedVariant, options: RunOptions) -> list[Gpu]:
    """One is enough, and it is not claimed: nothing is put on it."""
    machine, platform = machine_for(resolved), resolved.engine.platform
    try:
        return usable_gpus(machine, platform, options.gpus, 1, resolved.lock.env)
    except ObstacleError:
        fix = "Run the check on a machine with a GPU."
        raise ObstacleError(
            "It needs a GPU to build a config, and this machine has none.", fix
        ) from None


def _findings(
    resolved: ResolvedVariant,
    settings: Sequence[Setting],
    engine: Engine,
    gpus: list[Gpu],
    options: RunOptions,
) -> list[Finding]:
    with_python(engine)  # Of a wrapper, nothing is even prepared.
    everyone = [*baselines_of(list(settings)).values(), *(s for s in settings if not s.is_baseline)]
    at_hand = {*resolved.drafts, *resolved.files, resolved.target and resolved.lock.model}
    if missing := {name for s in everyone for name in inputs_of(s).values()} - at_hand:
        raise ObstacleError(f"`{min(missing)}` could not be read.")
    return findings_of(resolved, everyone, answers_to(resolved, everyone, engine, gpus, options))


def answers_to(
    resolved: ResolvedVariant,
    settings: Sequence[Setting],
    engine: Engine,
    gpus: list[Gpu],
    options: RunOptions,
) -> list[Answer]:
    """From the cache, where this very engine has had the question."""
    questions = [question_for(setting, engine, gpus) for setting in settings]
    pins = {
        name: configs_pin(name) if name not in resolved.files else hash_file(resolved.files[name])
        for name in {name for setting in settings for name in inputs_of(setting).values()}
    }
    inherited = {k: v for k, v in os.environ.items() if k.startswith("VLLM_") and "KEY" not in k}
    asked = [identity(resolved), engine.to_json(), [gpu.name for gpu in gpus], inherited]
    asked += map(hash_file, SCRIPTS)
    entries = [
        paths.cache() / "answers" / hash_data([asked, _named_by_content(setting, pins)])
        for setting in settings
    ]
    known = {entry: None if options.fresh else _recall(entry) for entry in entries}
    left = [index for index, entry in enumerate(entries) if known[entry] is None]
    if left:
        log.info("Asking vLLM about %s", count(len(left), "setting"))
        chosen = [settings[index] for index in left]
        with tempfile.TemporaryDirectory(prefix="specctl-configs-") as folder:
            inputs = _inputs(resolved, chosen, Path(folder), options.offline)
            secrets = with_secrets(from_shell(chosen), resolved.source.secrets)
            new = ask(engine, [questions[i] for i in left], inputs, secrets, gpus)
        for index, answer in zip(left, new, strict=True):
            known[entries[index]] = answer
            write_cached(entries[index], [answer.to_json(), time.time()])
    return list(filter(None, map(known.get, entries)))


def question_for(setting: Setting, engine: Engine, gpus: Sequence[Gpu] = ()) -> Question:
    def plain(one: Setting) -> Question:
        env = environment(one, engine.is_cpu_build, engine.network)
        # The process is started with its secrets, and with the variables that choose its GPUs.
        given = {name for name in env if env[name] == placeholder(name)}
        given |= set(VISIBILITY_VARIABLES if gpus else ())
        return Question(argv=serve_command(one), env={k: env[k] for k in env.keys() - given})

    without = {key: plain(varied) for key, varied in variations(setting).items()}
    return plain(setting).model_copy(update={"without": without})


def _named_by_content(setting: Setting, pins: dict[str, object]) -> object:
    """The same for `validate`, which hashes no weights, as for `apply`."""
    flags = setting.model_dump(include={"method", "n", "speculative", "serve", "env"})
    return [flags, [pins[name] for name in inputs_of(setting).values()]]


def _recall(entry: Path) -> Answer | None:
    stored, given_at = read_cached(entry) or (None, 0)
    answer = Answer.model_validate(stored) if stored else None
    is_sure = answer and answer.verdict in ("accepted", "refused")
    return answer if is_sure or time.time() - given_at < _DOUBT_LASTS else None


def _inputs(
    resolved: ResolvedVariant, settings: Sequence[Setting], folder: Path, offline: bool
) -> dict[str, Path]:
    places = {place: name for setting in settings for place, name in inputs_of(setting).items()}
    checkpoints = {name: draft.checkpoint for name, draft in resolved.drafts.items()}
    inputs = {}
    for place, name in places.items():
        inputs[place] = resolved.files.get(name, folder / place)
        if name not in resolved.files and (checkpoint := checkpoints.get(name, resolved.target)):
            write_configs(name, checkpoint, folder / place, offline)
    return inputs
