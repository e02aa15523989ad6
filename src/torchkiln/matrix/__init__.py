"""The matrix of variants: its model, and reading it."""

from torchkiln.matrix.load import load_matrix
from torchkiln.matrix.model import Matrix, Stack, Variant

__all__ = ["Matrix", "Stack", "Variant", "load_matrix"]
