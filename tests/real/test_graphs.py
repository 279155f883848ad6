"""The model of the graphs that a schedule misses, against vLLM's own code."""

import json
import subprocess
from itertools import product
from pathlib import Path

import pytest

from specctl.engine.ready import cpu_executable
from specctl.methods import versions
from specctl.methods.schedules import SCHEDULE_KEY, batches_without_graphs

# vLLM chooses the sizes, fills its table and dispatches each batch. Nothing is captured.
ASK_VLLM = """
import json, sys
from types import SimpleNamespace as Fake
from unittest.mock import MagicMock, patch
import vllm
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.v1.spec_decode.dynamic.utils import build_dynamic_sd_schedule_lookup
from vllm.v1.worker.gpu import cudagraph_utils

def in_full_graphs(ranges, n, serve):
    most, mode = serve["max_num_seqs"], CUDAGraphMode.FULL_AND_PIECEWISE
    config = MagicMock(num_speculative_tokens=n, uniform_decode_query_len=n + 1)
    config.model_config.enforce_eager = config.cache_config.use_kda_recoverssm = False
    config.performance_mode = serve.get("performance_mode")
    config.scheduler_config = Fake(max_num_seqs=most, max_num_batched_tokens=8192)
    config.compilation_config = MagicMock(
        cudagraph_mode=mode,
        max_cudagraph_capture_size=serve.get("max_cudagraph_capture_size"),
        cudagraph_capture_sizes=serve.get("cudagraph_capture_sizes"),
    )
    config.speculative_config = Fake(
        uses_dynamic_speculative_decoding=lambda: bool(ranges),
        num_speculative_tokens_per_batch_size=ranges,
    )
    VllmConfig._set_cudagraph_sizes(config)
    with patch.multiple(cudagraph_utils, get_pp_group=MagicMock(), current_platform=MagicMock()):
        manager = cudagraph_utils.CudaGraphManager(config, None, mode, n + 1)
    manager._graphs_captured = True
    ns = build_dynamic_sd_schedule_lookup(ranges, most, n)[1:] if ranges else [n] * most
    chosen = {(b, k): manager.dispatch(b, b * (k + 1), k + 1, 0) for b, k in enumerate(ns, 1)}
    return {pair: graph.cg_mode == CUDAGraphMode.FULL for pair, graph in chosen.items()}

def missed(ranges, n, serve):
    own = in_full_graphs(ranges, n, serve)
    fixed = {k: in_full_graphs(None, k, serve) for k in {k for _, k in own}}
    return [b for (b, k), is_full in own.items() if fixed[k][b, k] and not is_full]

print(json.dumps([vllm.__version__, [missed(*case) for case in json.load(sys.stdin)]]))
"""
SERVES = [
    {"max_num_seqs": 256},
    {"max_num_seqs": 20},
    {"max_num_seqs": 100, "max_cudagraph_capture_size": 512},
    {"max_num_seqs": 64, "performance_mode": "interactivity"},
    {"max_num_seqs": 64, "cudagraph_capture_sizes": [6, 12, 24, 48, 96]},
]


@pytest.mark.engine
@pytest.mark.usefixtures("real_engine")
def test_the_batches_that_miss_their_graph_are_those_that_vllm_runs_piecewise():
    cases = [
        ([[1, 2, first], [3, 5, second], [9, 32, third]], max(first, second, third), serve)
        for first, second, third, serve in product((7, 5, 3), (4, 3, 1), (2, 1, 0), SERVES)
    ]
    command = [Path(cpu_executable(offline=False)).with_name("python"), "-c", ASK_VLLM]
    asked = subprocess.run(command, input=json.dumps(cases), text=True, stdout=subprocess.PIPE)
    version, theirs = json.loads(asked.stdout.splitlines()[-1])
    ours = [
        batches_without_graphs({SCHEDULE_KEY: ranges}, n, serve, "V2", versions.release(version))
        for ranges, n, serve in cases
    ]

    assert ours == theirs
    assert any(theirs) and not all(theirs)
