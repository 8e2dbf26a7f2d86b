# From the root of the checkout:
#   docker build -f deploy/kubernetes/Dockerfile -t caption-assets:0.2.0 .
#   docker build -f deploy/kubernetes/Dockerfile -t caption-assets:0.2.0-gpu --build-arg EXTRAS=vllm, .
FROM python:3.11-slim-bookworm
ARG EXTRAS=

# vLLM compiles kernels as it starts. Its wheels bring CUDA, and the node brings the driver.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini ${EXTRAS:+g++} \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE constraints.txt deploy/kubernetes/constraints-vllm.txt /src/
COPY caption_assets /src/caption_assets
# The pins keep Dagster at the chart's version. Where both files pin a package, vLLM's pin wins.
RUN cd /src \
    && awk -F == '!seen[$1]++' ${EXTRAS:+constraints-vllm.txt} constraints.txt >pins.txt \
    && pip install --no-cache-dir --constraint pins.txt ".[${EXTRAS}s3,postgres,kubernetes]" \
    && rm -rf /src

RUN useradd --create-home --uid 1000 captions && install -d -o captions /opt/dagster/dagster_home
USER 1000
WORKDIR /home/captions
ENV DAGSTER_HOME=/opt/dagster/dagster_home \
    DAGSTER_DISABLE_TELEMETRY=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# It reaps the engine's processes, and passes a pod's SIGTERM on to a shell's children.
ENTRYPOINT ["tini", "-g", "--"]
CMD ["caption-assets", "--help"]
