"""Scans: which drafts have all their N measured on one server, and how that server starts."""

from collections.abc import Iterator, Sequence

from specctl.common.findings import Finding, note
from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload
from specctl.lock.model import Lock
from specctl.methods import versions
from specctl.methods.flags import parallel_size, whole_number
from specctl.methods.runners import RUNNER_VARIABLE
from specctl.methods.schedules import ADAPTIVE_KEY, SCHEDULE_KEY
from specctl.planning.boots import Boot
from specctl.planning.settings import baselines_of

Family = Sequence[Setting]  # one candidate at each of its N, from the smallest up

PLUGIN = "scan/specctl_scan.py"  # in `containers`, and in the server's folder
_PLUGIN_FLAGS = {
    "tool_parser_plugin": PLUGIN,
    "scheduler_cls": "specctl_scan.scheduler",
    "worker_extension_cls": "specctl_scan.Worker",
}
_ON_A_CPU = ("eagle", "eagle3", "mtp", "ngram")  # The V1 model runner drafts only the N in use.
_ON_A_GPU = (*_ON_A_CPU, "dflash", "dspark")
_SAVES_A_BOOT = 3  # values of N, since a scan and its best N take two boots
_CHANGE_THE_DRAFT = (SCHEDULE_KEY, ADAPTIVE_KEY, "parallel_drafting")


def scannable(lock: Lock, settings: Sequence[Setting]) -> list[Family]:
    return [family for family in _families(lock, settings) if not _obstacle(lock, family)]


def obstacles(lock: Lock, settings: Sequence[Setting]) -> Iterator[Finding]:
    """Why a recipe that asks for scans does not get them."""
    for family in _families(lock, settings) if lock.load.scan else ():
        if reason := _obstacle(lock, family):
            yield not_scanned(family, f"is not scanned, because {reason}")


def not_scanned(family: Family, what: str) -> Finding:
    message = f"`{family[0].candidate}` {what.rstrip('.')}."
    return note("not-scanned", message, "Its values of N get ordinary boots instead.")


def values_of(family: Family) -> list[int]:
    return [setting.n or 0 for setting in family]


def scan_boots(
    families: Sequence[Family], settings: Sequence[Setting], workloads: Sequence[Workload]
) -> list[Boot]:
    """Each baseline, followed by the scans that are compared with it."""
    boots = []
    for key, baseline in baselines_of(list(settings)).items():
        if own := [family for family in families if family[0].without_speculation().key == key]:
            first = Boot(setting=baseline, round=1, workloads=list(workloads))
            scans = ({"setting": family[-1], "scan": values_of(family)} for family in own)
            boots += [first, *(first.model_copy(update=scan) for scan in scans)]
    return boots


def as_started(boot: Boot) -> Setting:
    """A scan's schedule is never followed. It names each N, so that vLLM captures its graphs."""
    setting = boot.setting
    if not boot.scan:
        return setting
    schedule = [[size, size, n] for size, n in enumerate(boot.scan, 1)]
    speculative = setting.speculative | {SCHEDULE_KEY: schedule}
    return setting.model_copy(
        update={"serve": setting.serve | _PLUGIN_FLAGS, "speculative": speculative}
    )


def _families(lock: Lock, settings: Sequence[Setting]) -> list[Family]:
    by_name: dict[str, dict[int, Setting]] = {}
    for setting in settings if lock.load.scan is not False else ():
        if setting.n:
            by_name.setdefault(setting.candidate, {})[setting.n] = setting
    fewest = 2 if lock.load.scan else _SAVES_A_BOOT
    return [[own[n] for n in sorted(own)] for own in by_name.values() if len(own) >= fewest]


def _obstacle(lock: Lock, family: Family) -> str | None:
    setting, serve, version = family[0], family[0].serve, versions.release(lock.pins.vllm)
    is_on_cpu = lock.pins.platform == "cpu"
    methods = _ON_A_CPU if is_on_cpu else _ON_A_GPU
    if lock.vary:
        return "variants are compared on ordinary boots"
    if lock.expect and not lock.load.scan:
        return "`expect` is judged on ordinary boots"
    if lock.load.rates:
        return "a scan measures only concurrencies, and the recipe has a rate"
    if version not in versions.SCANNED:
        return f"the plugin is not known to work with vLLM {lock.pins.vllm or 'of this version'}"
    is_model = setting.method == "draft_model" and version in versions.DRAFT_MODEL_OBEYS_SCHEDULE
    if setting.method not in methods and not is_model:
        return f"this engine cannot change the N of `{setting.method}` faithfully"
    if setting.env.get(RUNNER_VARIABLE) == "0" and not is_on_cpu:
        return "the V1 model runner would lose its full graphs"
    if parallel_size(serve, "data") > 1 or parallel_size(serve, "pipeline") > 1:
        return "the plugin does not support data or pipeline parallelism"
    if (whole_number(serve, "max_num_seqs") or len(family)) < len(family):
        return "max_num_seqs is below the number of its values of N"
    taken = [*filter(serve.get, _PLUGIN_FLAGS), *filter(setting.speculative.get, _CHANGE_THE_DRAFT)]
    return f"it sets `{taken[0]}`" if taken else None
