# The images of compose.yaml. The build context is the repository's root.

FROM golang:1.26.8-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make build VERSION="$VERSION"

# The stock image runs as root. A new volume takes its owner from the image's folder.
FROM nats:2.15.3-alpine AS nats
RUN install -d -o 10001 -g 10001 /data
USER 10001:10001

FROM debian:12.12-slim AS client
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libdeflate0 wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home clfleet
COPY --from=build /src/bin/ /usr/local/bin/
USER 10001
WORKDIR /home/clfleet

# NVIDIA's container toolkit brings the driver, but does not register it with
# the OpenCL loader. There is no PoCL here, so a missing GPU is an error.
FROM client AS worker-nvidia
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends ocl-icd-libopencl1 \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
USER 10001
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM client AS worker
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends ocl-icd-libopencl1 pocl-opencl-icd \
    && rm -rf /var/lib/apt/lists/*
USER 10001
