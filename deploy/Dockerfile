# One image for every node. From the root of the checkout: docker build -f deploy/Dockerfile -t oppo-dist .
FROM python:3.12-slim-bookworm

# KubeRay's probes call wget. Debian drops a package's old version at each security update, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 oppo

WORKDIR /opt/oppo-dist

# PyTorch brings its own CUDA libraries, several GB of them, so it gets a layer that a change of code leaves alone.
COPY constraints.txt ./
RUN pip install --no-cache-dir --requirement constraints.txt

COPY . ./
RUN pip install --no-cache-dir --constraint constraints.txt . \
    && ln -s /opt/oppo-dist/cluster/oppo-dist-job /usr/local/bin/

# The host's driver is mounted by NVIDIA's container toolkit, or under /usr/local/nvidia on GKE.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

USER 1000
WORKDIR /home/oppo
CMD ["oppo-dist", "--help"]
