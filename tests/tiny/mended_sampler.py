"""A vLLM plugin, for tests only, that makes speculation above temperature 0 right on a CPU.

vLLM 0.32's CPU fallback for `expand_kernel` writes each draft token's temperature to an integer
copy of its output, so the rejection sampler divides by whatever the memory held.
"""

import shutil


def mended_sampler(folder):
    """Install into `folder`, and return the variables that the server needs."""
    metadata = folder / "mended_sampler-0.dist-info"
    metadata.mkdir(parents=True)
    shutil.copy(__file__, folder)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mended_sampler\nVersion: 0\n")
    entry = "[vllm.general_plugins]\nmended_sampler = mended_sampler:mend\n"
    (metadata / "entry_points.txt").write_text(entry)
    return {"PYTHONPATH": str(folder)}


def mend():
    from vllm.utils import cpu_triton_utils

    cpu_triton_utils._expand_kernel_impl = _expand


def _expand(output, input_val, cu_num_tokens, replace_from, replace_to, MAX_NUM_TOKENS=None):
    counts = cu_num_tokens.diff(prepend=cu_num_tokens.new_zeros(1))
    values = input_val.masked_fill(input_val == replace_from, replace_to)
    output.copy_(values.repeat_interleave(counts))
