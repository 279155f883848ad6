"""Every finding code with its meaning, and other fixed words.

`make docs` writes the tables of docs/findings.md from these rows.
"""

from typing import Literal

Code = str  # a key of CODES, or "error" for an error that has no code
Meanings = dict[Code, tuple[str, str]]  # its possible severities, and one sentence

# fmt: off
READING: Meanings = {
    "recipe-unreadable": ("error", "There is no such recipe, or the file is too large or not text"),
    "yaml-syntax": ("error", "The file is not valid YAML, or is not a single mapping"),
    "duplicate-key": ("error", "A key is given twice, in the same or a different spelling"),
    "unknown-key": ("error", "The recipe has no such key"),
    "missing-key": ("error", "A required key is left out"),
    "invalid-value": ("error, warning",
        "A value has the wrong type or range, or is not among vLLM's choices (a warning if the "
        "vLLM version is unknown)"),
    "format-too-new": ("error", "The file was written by a later version of specctl"),
    "limit-exceeded": ("error", "The input exceeds one of the [limits](recipes.md#limits)"),
    "secret-in-recipe": ("warning, error",
        "The recipe contains a token or key, which is not stored (an error if it cannot be left "
        "out)"),
    "unknown-name": ("warning", "`waive` or `expect` names something that does not exist"),
}
RESOLVING: Meanings = {
    "unchecked": ("note, warning",
        "Something could not be checked or pinned, and the message says what"),
    "folder-missing": ("error", "The folder of a local model or draft does not exist"),
    "file-missing": ("error",
        "A file under `serve`, in a hub repository or in a run folder does not exist"),
    "checkpoint-unreadable": ("error",
        "A config, index or safetensors header is absent or damaged"),
    "repo-missing": ("error", "The hub has no such repository, or it is private"),
    "repo-gated": ("error", "The repository's terms have not been accepted"),
    "revision-missing": ("error", "The repository has no such branch, tag or commit"),
    "hub-denied": ("warning", "The hub, or a proxy, refuses the request"),
    "hub-rate-limited": ("warning", "The hub's rate limit was reached"),
    "hub-unreachable": ("warning", "The hub does not answer"),
    "dataset-missing": ("error", "The dataset is neither built in nor a file"),
    "dataset-unreachable": ("warning", "A built-in dataset could not be downloaded"),
    "dataset-unreadable": ("error",
        "The format, the encoding or most rows of a dataset cannot be read correctly"),
    "dataset-column": ("error",
        "It is unclear which column holds the prompt, or no row has the `group_by` or "
        "`reference` column"),
    "dataset-changed": ("error",
        "The dataset's hash differs from the pinned one, or its keys differ from those of its "
        "stored prompts"),
    "rows-skipped": ("warning",
        "Some rows cannot be read, or are [not what a model was asked](traffic.md#what-is-sent)"),
    "fields-unsent": ("warning, note",
        "Rows have fields that are not sent (a note if they may be only metadata)"),
    "values-missing": ("warning",
        "Some rows lack a time, or the `group_by`, `by` or `reference` column"),
    "placeholder-prompts": ("warning", "Sampled prompts are ids, numbers or copies of one text"),
    "too-few-rows": ("warning, note",
        "The dataset has fewer prompts than requested (a note if the sample reached its memory "
        "limit)"),
    "engine-missing": ("error, note", "The `vllm` executable or the image file does not exist"),
    "floating-image": ("warning", "The tag is `latest` or `nightly`, and no lock pins it"),
    "version-unknown": ("note",
        "The vLLM version is unknown or not in specctl's tables, so the checks named in the "
        "message are off"),
    "lock-drift": ("error, note", "The recipe, or what it names, no longer matches its lock"),
    "migrated": ("note, warning",
        "A recipe or lock from an earlier release was converted to the current format (a warning"
        " if its prompts changed)"),
    "passes-fixed": ("note",
        "`precision` or `max_seconds` has no effect, because `load.repeats` or `load.drain` "
        "fixes the number of passes"),
}
PREFLIGHT: Meanings = {
    "method-unknown": ("error", "There is no `method`, and none can be read from the checkpoints"),
    "method-mismatch": ("error, warning", "The draft is for another method"),
    "target-is-draft": ("error", "`model` names a draft"),
    "draft-missing": ("error", "The method needs a draft, or a drafter inside the model"),
    "draft-unused": ("error, warning",
        "The recipe gives a draft or an N to a method that does not use one"),
    "hidden-size-mismatch": ("error", "The draft is built for another hidden size"),
    "vocabulary-mismatch": ("error", "The draft cannot work with the target's vocabulary"),
    "vocabulary-differs": ("warning", "A trained head has another vocabulary size"),
    "layer-out-of-range": ("error",
        "The draft reads the hidden states of a layer that the target does not have"),
    "aux-count-mismatch": ("error, warning",
        "The draft's layer ids do not match its `fc` weight, or the `fc` that vLLM builds from "
        "its config"),
    "other-target": ("warning",
        "The draft was trained for a target with another name or number of layers"),
    "no-hidden-states": ("error",
        "The target's architecture does not provide the auxiliary hidden states that the draft "
        "needs"),
    "no-mtp-layers": ("error, warning",
        "`mtp` is used on a target that has no MTP layers, or has a DSpark drafter instead"),
    "mtp-weights-missing": ("error", "The config declares MTP layers that the weights lack"),
    "mtp-not-excluded": ("warning", "Unquantized MTP tensors are missing from the exclude list"),
    "draft-unsupported": ("error, warning",
        "This vLLM cannot load the draft, because it does not have its architecture or algorithm"),
    "method-unsupported": ("error, warning",
        "The method or draft does not support this N, key, dtype or GPU"),
    "draft-rotary": ("warning",
        "A speculators block draft has a `partial_rotary_factor` that its training is reported "
        "to ignore"),
    "draft-dtype": ("warning, note",
        "A block draft is cast to the target's float16, and may overflow"),
    "ngram-on-hybrid": ("warning",
        "`ngram` and `ngram_gpu` are reported to corrupt the output of linear-attention targets"),
    "n-not-multiple": ("error",
        "N is above the number of MTP layers or the block size, and is not a multiple of it"),
    "n-below-block": ("error",
        "This vLLM refuses an N below the block size of the built-in drafter"),
    "n-beyond-block": ("warning",
        "N is larger than the block that the drafter was trained to propose"),
    "token-budget": ("error, warning",
        "The tokens reserved for drafting use up `max_num_batched_tokens`"),
    "concurrency-capped": ("warning, note",
        "`max_num_seqs` or the number of prompts is too low for the concurrency, or "
        "`max_num_seqs` may limit the highest rate"),
    "prompt-too-long": ("error, warning", "A prompt and its answer exceed the context length"),
    "draft-context": ("error, warning",
        "Requests are longer than the draft's context length, which `hf_overrides` do not extend"),
    "engine-too-old": ("error, warning",
        "The method, draft or model needs a later vLLM (a warning if the Transformers backend "
        "may run the model instead)"),
    "cpu-unsupported": ("error", "The CPU engine cannot run this method or draft"),
    "cpu-sampling": ("error, note",
        "On a CPU, vLLM up to 0.33 [verifies drafts incorrectly](method.md#the-sampling-test)"
        " above temperature 0, so a stated temperature is refused and otherwise the lock sets 0"),
    "runner-conflict": ("error, warning",
        "The recipe forces a model runner that the method cannot use"),
    "needs-package": ("error, warning, note",
        "The method needs a package that is not installed with vLLM, or gpt-oss needs to download "
        "its vocabulary"),
    "backend-unsupported": ("error, warning",
        "The attention backend does not support this platform, kind of attention, head size or "
        "non-causal draft"),
    "draft-backend-default": ("warning, note",
        "A block draft uses `ROCM_ATTN`, with which acceptance is reported to collapse in "
        "batches (a warning for a sliding-window draft on a hybrid target)"),
    "kv-layout": ("error, warning",
        "The attention backends cannot share the KV cache, or a shuffled KV cache does not work "
        "with this model or with speculation"),
    "draft-kv-dtype": ("error, warning",
        "The draft gets a KV cache type that only sparse MLA can use"),
    "no-effect": ("warning, note",
        "A key has no effect with this method, model runner, variant or load"),
    "same-variant": ("note",
        "Two [variants](upgrading.md) start identical servers, and both are measured"),
    "beyond-graphs": ("warning, note",
        "Concurrency times (N+1) exceeds the largest CUDA graph, so the candidate runs without "
        "graphs while the baseline keeps them (a note for the default curve)"),
    "schedule-unsupported": ("error, note",
        "This vLLM and model runner cannot start with the schedule of N (a note when `tune` "
        "skips it)"),
    "schedule-slowed": ("warning, note",
        "Before vLLM 0.34, a schedule of N misses full CUDA graphs at some batch sizes (a note on "
        "the V1 model runner, where it misses all, and when a run skips such a schedule)"),
    "heads-not-divisible": ("error",
        "The attention heads of the target or the draft are not divisible by the tensor parallel"
        " size"),
    "draft-parallelism": ("error, note",
        "The draft cannot run with this tensor or context parallelism"),
    "pipeline-parallel": ("error, note",
        "This version cannot run the draft with pipeline parallelism"),
    "misplaced-key": ("error", "The recipe sets a flag or key that specctl must set itself"),
    "empty-flag": ("warning", "A flag under `serve` has no value, and is left out"),
    "unknown-flag": ("error, warning",
        "`vllm serve` has no such flag, and the name is not an unambiguous abbreviation"),
    "unknown-speculative-key": ("error, warning", "The speculative config has no such key"),
    "unknown-variable": ("warning",
        "This vLLM does not read the `VLLM_` variable, so it has no effect"),
    "flag-ignored": ("warning",
        "A flag is given both as a mapping and with dotted keys, and vLLM uses only the dotted "
        "keys"),
    "flag-conflict": ("error, warning", "vLLM refuses these values together, or for this model"),
    "boot-refused": ("error, warning",
        "vLLM accepts the configuration, but stops while it builds the drafter, the kernels or "
        "the CUDA graphs"),
    "partial-server": ("error, warning",
        "The flags describe one node, rank or role of a larger server, which specctl can measure"
        " only through `servers`"),
    "engine-refused": ("error",
        "The recipe's own vLLM refused the configuration or its worker, in `validate --engine` or "
        "before a run"),
    "tool-parser-missing": ("error, warning",
        "Requests have tools, but the server has no tool parser (a warning if the model may not "
        "need one)"),
    "sampling-unsupported": ("error, warning",
        "Requests or the server's defaults use `min_p`, which vLLM before 0.35 refuses with "
        "speculative decoding"),
    "unfaithful-sampler": ("warning",
        "The rejection sampler accepts tokens that the target would not, so the results are not "
        "those of lossless decoding"),
    "hardware-differs": ("warning",
        "`hardware` does not match this machine's GPU, its partition or the engine's platform"),
    "memory-estimate": ("note",
        "The message gives the [estimated memory](#the-memory-estimate) per GPU"),
    "memory-tight": ("warning",
        "The server may not fit in the memory that vLLM can use, or has too few state blocks for"
        " `max_num_seqs`"),
    "out-of-memory": ("error", "The weights alone exceed the GPU's memory"),
}
MEASURING: Meanings = {
    "boot-failed": ("error",
        "The server crashed or hung before it was ready, or was [not "
        "started](engines.md#when-a-boot-fails) because it would fail as another did"),
    "engine-died": ("error", "The server stopped or stalled during a trial"),
    "requests-failed": ("error, warning",
        "Requests failed or were cut off; at a request rate, they count as missing the `slo`"),
    "empty-responses": ("error, warning",
        "Answers had no tokens, or only the end-of-sequence token"),
    "foreign-traffic": ("error", "The server handled requests that specctl did not send"),
    "token-count-mismatch": ("error",
        "An answer's `usage` does not match the number of its token ids"),
    "counters-unreadable": ("error", "The server's `/metrics` endpoint could not be read"),
    "counter-reset": ("error, warning",
        "The server's counters decreased during a pass, or while it was observed"),
    "impossible-acceptance": ("error",
        "The server counted more accepted tokens than drafted tokens"),
    "nan-logprobs": ("error", "The server returned NaN log-probabilities"),
    "other-work": ("warning",
        "Another process used the CPU or GPU during a pass, so the speed-up is inconclusive"),
    "cpu-speed-changed": ("warning, note",
        "The host's CPU was over 25% faster or slower than during the baseline, so the "
        "[interval](method.md#intervals) is wider; or it was uneven in a [scan](scans.md)"),
    "other-traffic": ("warning",
        "A [running server](servers.md) also served other requests, so the speed-up is "
        "inconclusive"),
    "throttled": ("warning",
        "A running server answered HTTP 429 or 503, so the speed-up is inconclusive"),
    "model-differs": ("error",
        "A running server has another model or chat template than its baseline, or than `model`"),
    "no-counters": ("warning",
        "A running server hides `/metrics` or is behind a load balancer, so acceptance is not "
        "measured"),
    "no-token-ids": ("warning",
        "A running server gives no token ids, so answers are compared only as text"),
    "kernel-compiled": ("warning, note",
        "vLLM compiled a kernel during a timed pass (a note if the pass was measured again)"),
    "failed-elsewhere": ("warning",
        "The setting failed on another workload, so it is not recommended for any"),
    "low-occupancy": ("warning",
        "On average, fewer than 85% of the concurrent requests were in flight"),
    "clear-loss": ("note",
        "The candidate was stopped before `load.precision` was reached, because it is clearly "
        "slower than its baseline"),
    "imprecise": ("warning, note",
        "Time or prompts ran out before `load.precision` was reached, or the highest rate was "
        "not bracketed"),
    "overloaded": ("warning, note",
        "Requests [queued up](method.md#arrival-rates) faster than the server finished them "
        "(a warning if the pass ended before that was certain)"),
    "slo-uncertain": ("note",
        "There were too few requests to tell whether enough of them met the `slo`"),
    "cache-hits": ("warning, note", "Prompts were served from the prefix cache"),
    "client-saturated": ("warning", "The load client used most of a core, or sent requests late"),
    "api-server-saturated": ("warning",
        "vLLM's API server process could not stream tokens as fast as the engine made them"),
    "preempted": ("warning", "The KV cache ran out, and requests were recomputed"),
    "gpu-busy": ("warning", "A GPU was in use before the boot"),
    "neighbours": ("note", "Other servers ran on the machine at the same time"),
    "no-speculation": ("warning, note", "The server drafted nothing, or has no counters"),
    "acceptance-collapse": ("error, warning",
        "Almost no drafted tokens are accepted, so the trial stops unless this code is waived"),
    "cache-hits-lost": ("warning",
        "The prefix cache hit rate is over 10 points below the baseline's"),
    "unexplained-speedup": ("warning",
        "The speed-up is above the acceptance length, which should be its upper limit"),
    "method-differs": ("error", "vLLM runs another method or N than was asked for"),
    "backend-differs": ("warning", "vLLM uses another attention backend than was asked for"),
    "baseline-differs": ("warning, note",
        "The model runner, attention backend or scheduling differs from the baseline's, or a "
        "file changed during the run"),
    "seeded-sampling": ("note",
        "Above temperature 0, the V1 runner on a GPU samples seeded requests one by one. Timed "
        "requests have seeds there only if `load.survey` is false"),
    "not-scanned": ("note, error",
        "A [scan](scans.md#when-each-n-is-booted-instead) was not possible "
        "or is in doubt, so its values of N got ordinary boots (an error in its record)"),
    "extra-setting-failed": ("note",
        "A schedule of N or adaptive verification, which the run [tried by itself]"
        "(method.md#settings-that-vary-n), failed and is left out of the results"),
    "budget-spent": ("note", "`tune` stopped at `--max-boots` or `--time-budget`"),
    "no-trace": ("warning", "`--profile` got no trace from the server"),
    "no-baseline": ("warning",
        "No baseline of the same invocation succeeded, so there is no speed-up"),
    "too-few-samples": ("note",
        "There are too few passes, prompts or drafts for a confidence interval"),
    "output-mismatch": ("error", "The output differs from the baseline's by more than rounding"),
    "output-inconclusive": ("warning", "The output differs, and the cause cannot be told"),
    "quality-worse": ("error",
        "Tool calls, JSON, accuracy or sampling are [worse](method.md#quality) than the "
        "baseline's"),
    "quality-inconclusive": ("note",
        "A check on the answers has too little evidence to say `same`"),
    "runaway-answers": ("warning",
        "Some answers [did not end](method.md#sampling-and-length) and were cut short, so there "
        "is no GPU count"),
    "short-contexts": ("warning",
        "The [timed batch](method.md#the-default-curve) held much less context than it would in "
        "service"),
    "answers-cut": ("warning, note",
        "Answers that would be graded were cut off before their end (a warning if more than a "
        "fifth were)"),
    "schema-unusable": ("warning",
        "A tool's or `response_format`'s schema is broken or refers to another file, so any JSON"
        " passes"),
    "counter-missing": ("warning", "An observed server lacks a counter, so a figure is left out"),
    "server-idle": ("warning", "The server generated nothing while it was observed"),
    "acceptance-lower": ("error",
        "The observed acceptance length is more than 10% below that of the run named with "
        "`--against`"),
}
# fmt: on
CODES = READING | RESOLVING | PREFLIGHT | MEASURING

Fidelity = Literal["identical", "ties", "mismatch", "inconclusive"]
Runtime = Literal["docker", "apptainer"]
