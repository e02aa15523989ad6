"""Where things are in a torchkiln image. Imported at start-up, so it imports nothing."""

KILN = "/opt/torchkiln"
MANIFEST = KILN + "/manifest.json"
VARIANT = KILN + "/variant.json"
PYTHON = "/opt/python"
CUDA_HOME = "/usr/local/cuda"
CACHE_VOLUME = "/cache"
