"""The host tool: builds images from the matrix, and certifies them through an engine."""

from torchkiln_core import __version__

__all__ = ["__version__"]
