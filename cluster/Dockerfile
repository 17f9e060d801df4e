# One image for the head and the workers. From the repository's root:
#   docker build --file cluster/Dockerfile --tag protositex:0.1.0 .
# PyTorch's wheels bring the CUDA libraries, and the host brings the driver.
FROM python:3.14-slim-trixie

# Triton compiles a small launcher the first time that it runs on a GPU.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

RUN useradd --create-home --uid 1000 ray
USER 1000:1000
WORKDIR /home/ray
# Ray asks the cloud metadata services where it runs unless it finds this file.
RUN echo '{}' > ray_bootstrap_config.yaml

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    HF_HUB_OFFLINE=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["protositex", "--help"]
