# Gives the worker every NVIDIA GPU. The host needs NVIDIA's container toolkit.
#
#   docker compose -f compose.yaml -f compose.nvidia.yaml up --build --detach --wait

services:
  worker:
    build:
      target: worker-nvidia
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
