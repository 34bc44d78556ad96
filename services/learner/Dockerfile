# Build from the repository's root. For CUDA, take the rollout image's BASE, vllm/vllm-openai:v0.32.0: the two ends
# of a weight push need the same NCCL, and vLLM's image replaces the one that comes with torch.
ARG BASE=python:3.11.16-slim-bookworm
FROM ${BASE}

# A home under /cache lets the root file system be read-only. Compose runs as the clone's owner, so anyone may write.
ENV HOME=/cache/home HF_HOME=/cache/huggingface PACELINE_CACHE=/cache/paceline USER=paceline PYTHONUNBUFFERED=1 \
    UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_TORCH_BACKEND=cpu
# The official image comes without the standard library's bytecode, which every process would then compile again.
RUN python3 -m pip install --no-cache-dir uv==0.14.0 \
    && python3 -m compileall -q -x '/tests?/|-packages/' "$(dirname "$(python3 -c 'import os; print(os.__file__)')")" \
    && groupadd --gid 10001 paceline && useradd --uid 10001 --gid 10001 --home-dir /cache/home paceline \
    && rm -rf /cache && install -d -m 1777 /cache
# A base that has torch, as vLLM's does, keeps its own build.
RUN uv pip install --system --no-deps torch==2.13.0

COPY services/learner/requirements.lock /opt/paceline/
RUN uv pip install --system --no-deps --requirements /opt/paceline/requirements.lock

# Your own requirements, with spaces between them. They cannot move what the lock pins.
ARG PACKAGES=""
RUN test -z "$PACKAGES" || uv pip install --system --constraints /opt/paceline/requirements.lock $PACKAGES

COPY . /opt/paceline/source
RUN uv pip install --system --no-deps /opt/paceline/source

USER 10001:10001
WORKDIR /work
EXPOSE 7000 8000
ENTRYPOINT ["paceline"]
CMD ["serve", "learner", "--help"]
