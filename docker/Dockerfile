# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t cavvy:cpu .
#   docker build -f docker/Dockerfile --target cuda -t cavvy:cuda .
# Torch's CUDA wheels bring their own libraries, so the two differ only in which torch they have.
ARG PYTHON=3.11
# Any image of Debian that has python3, 3.11 or later, with its venv module and its C headers.
ARG BASE_IMAGE=python:${PYTHON}-slim-bookworm

FROM ${BASE_IMAGE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false RAY_USAGE_STATS_ENABLED=0 \
    SDL_VIDEODRIVER=dummy SDL_AUDIODRIVER=dummy
# Updates on the CPU are compiled with it.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 cavvy \
    && install --directory --owner cavvy --group cavvy /artifacts
# A distribution's own Python refuses pip.
RUN python3 -m venv /opt/cavvy
ENV PATH=/opt/cavvy/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
COPY constraints.txt /tmp/constraints.txt

FROM base AS torch-cpu
# PyTorch's index of CPU wheels. Without it, pip takes its usual torch, which is gigabytes larger.
ARG TORCH_INDEX=
RUN pip install --constraint /tmp/constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

FROM base AS torch-cuda
RUN pip install --constraint /tmp/constraints.txt torch
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM torch-cuda AS cuda
ARG EXTRAS=postgres,s3,ray,render,figures
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /tmp/constraints.txt "$(echo /wheels/cavvy-*.whl)[${EXTRAS}]"
USER cavvy
WORKDIR /home/cavvy
CMD ["cavvy", "worker", "--gpus", "0"]

FROM torch-cpu AS cpu
ARG EXTRAS=postgres,s3,ray,render,figures
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /tmp/constraints.txt "$(echo /wheels/cavvy-*.whl)[${EXTRAS}]"
USER cavvy
WORKDIR /home/cavvy
CMD ["cavvy", "worker"]
