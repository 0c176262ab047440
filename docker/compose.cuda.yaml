# Gives the worker of compose.yaml a GPU. The host needs the NVIDIA Container Toolkit.
services:
  worker:
    build:
      args: {TORCH: cu130}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
