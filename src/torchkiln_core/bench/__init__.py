"""The suite that runs in the image: toolchain checks and compiled workloads."""
