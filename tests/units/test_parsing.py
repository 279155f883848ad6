"""Streams, metrics and logs, as servers write them."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specctl.engine.logs import read_back, root_cause
from specctl.measure.counters import parse_counters
from specctl.measure.stream import AnswerStream

SEEDED = settings(derandomize=True, deadline=None, max_examples=150)
PIECE = st.tuples(
    st.text(max_size=8) | st.just("data: [DONE]\n"),
    st.lists(st.integers(0, 2**18), min_size=1, max_size=5),
)


@SEEDED
@given(
    st.lists(PIECE, min_size=1, max_size=8),
    st.lists(st.integers(0, 1500)),
    st.sampled_from(["\n\n", "\r\n\r\n"]),
)
def test_a_stream_gives_the_same_answer_wherever_it_is_split(pieces, cuts, line_end):
    events = [{"choices": [{"delta": {"content": text}, "token_ids": ids}]} for text, ids in pieces]
    events[-1]["choices"][0]["finish_reason"] = "stop"
    lines = [
        ": keep-alive",
        *(f"data: {json.dumps(e, ensure_ascii=False)}" for e in events),
        "data: [DONE]",
    ]
    data = (line_end.join(lines) + line_end).encode()
    stream, bounds = AnswerStream(), [0, *sorted(cuts), len(data) + 1500]
    for start, end in pairwise(bounds):
        stream.feed(data[start:end], elapsed=min(end, len(data)))
    answer = stream.finish(elapsed=len(data))

    assert answer.error is None
    assert answer.text == "".join(text for text, _ in pieces)
    assert answer.token_ids.tolist() == [token for _, ids in pieces for token in ids]
    first_token_ends = len((line_end.join(lines[:2]) + line_end[: len(line_end) // 2]).encode())
    assert answer.ttft == min(min(b, len(data)) for b in bounds if b >= first_token_ends)


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["choices", "delta", "token_ids", "usage", "completion_tokens", "error"]
            ),
            inner,
        )
    ),
)


@SEEDED
@given(st.binary(max_size=40) | JSON.map(lambda value: json.dumps(value).encode()))
def test_a_garbled_stream_is_a_failed_request_not_a_crash(payload):
    stream = AnswerStream()
    stream.feed(b"data: " + payload + b"\n\n", 1)

    assert stream.finish(2).error


def test_counters_are_summed_over_engines_and_absent_ones_stay_absent():
    def metrics(count):
        names = (
            'drafts_total{engine="%d"}',
            'accepted_tokens_per_pos_total{engine="%d",position="0"}',
        )
        return "".join(
            f"vllm:spec_decode_num_{name % engine} {count}.0\n"
            for name in names
            for engine in (0, 1)
        )

    grown = parse_counters(metrics(5) + "vllm:spec_decode_num_drafts_created 1e9\n").since(
        parse_counters(metrics(2))
    )

    assert (grown.drafts, grown.per_position, grown.accepted) == (6, [6], None)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "(Worker pid=9) WARNING 01-01 10:00:00 [a.py:1] ImportError: an optional package\n"
            "(Worker pid=9) ERROR 01-01 10:00:00 [a.py:2] Traceback (most recent call last):\n"
            "(Worker pid=9) ERROR 01-01 10:00:00 [a.py:2]     raise ValueError(x)\n"
            "(Worker pid=9) ERROR 01-01 10:00:00 [a.py:2] torch.OutOfMemoryError: no room\n"
            "(APIServer pid=1) RuntimeError: Engine core failed. See root cause above.",
            "torch.OutOfMemoryError: no room",
        ),
        (
            "KeyError: 'x'\n\nDuring handling of the above exception:\n\nOSError: no config",
            "OSError: no config",
        ),
        (
            "usage: vllm\nvllm: error: unrecognized arguments: --x",
            "vllm: error: unrecognized arguments: --x",
        ),
        ("loading\nSegmentation fault\n", "Segmentation fault"),
        ("", None),
    ],
)
def test_the_root_cause_is_not_its_echo(log, cause):
    assert root_cause(log) == cause


def test_what_a_gpu_server_says_about_itself_is_read_back():
    found = read_back(
        "Initializing a V1 LLM engine (v0.27.1) with config: speculative_config="
        "SpeculativeConfig(method='dflash', model='d', num_spec_tokens=7), dtype=torch.bfloat16, "
        "quantization=fp8, kv_cache_dtype=auto, device_config=cuda\n"
        "Using V2 Model Runner\n"
        "Using TRITON Unquantized MoE backend out of potential backends: ['TRITON'].\n"
        "Found incompatible backend(s). Overriding with ROCM_ATTN out of potential\n"
        "Using TRITON_ATTN backend (selected via --attention-backend).\n"
        "Model loading took 2.00 GiB memory\nGPU KV cache size: 1,234 tokens\n"
    )

    assert (found.method, found.n, found.runner, found.quantization) == ("dflash", 7, "V2", "fp8")
    assert found.attention == ["ROCM_ATTN", "TRITON_ATTN"]
    assert (found.weights_bytes, found.kv_cache_tokens, found.async_scheduling) == (
        2**31,
        1234,
        True,
    )


def test_an_optional_module_that_failed_to_import_is_not_the_cause():
    def traceback(function, module):
        frame = f'  File "vllm/x.py", line 1, in {function}'
        return f"Traceback (most recent call last):\n{frame}\nImportError: no {module}\n"

    log = traceback("_has_module", "torchcodec") + traceback("<module>", "orjson")
    assert root_cause(log) == "ImportError: no orjson"
