# The variants. Versions are written here alone; after a change, run `nox -s lock`.
version: 1

variants:
  cu130:
    cuda: 13.0
    python: 3.12
    torch: 2.11.0
    triton: 3.6.0
    torchvision: 0.26.0
    nvcc: {source: wheels, version: 13.0.2}
    debian: bookworm
    gcc: 12
    architectures: [sm_75, sm_80, sm_86, sm_89, sm_90, sm_100, sm_120]
