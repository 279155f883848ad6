# The CPU engine as an image: docker build -t specctl-cpu containers/cpu
# BASE is Debian 12 or later, or anything else with apt and Python 3.11 to 3.13.
ARG BASE=debian:12-slim
FROM ${BASE}

RUN dpkg -s python3-venv libnuma1 libgomp1 >/dev/null 2>&1 \
    || (apt-get update \
        && apt-get install -y --no-install-recommends ca-certificates python3-venv libnuma1 libgomp1 \
        && rm -rf /var/lib/apt/lists/*)

COPY install.py *.txt /opt/install/
RUN PIP_NO_CACHE_DIR=1 python3 /opt/install/install.py /opt/vllm

# The image has no compiler.
ENV PATH=/opt/vllm/bin:$PATH VLLM_CPU_KVCACHE_SPACE=2 TORCH_COMPILE_DISABLE=1
LABEL dev.specctl.vllm-version=0.32.0 dev.specctl.cpu-engine=true
ENTRYPOINT ["vllm", "serve"]
