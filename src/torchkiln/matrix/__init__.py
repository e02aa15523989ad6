"""The matrix of variants: its model, and reading it."""

from torchkiln.matrix.load import load_matrix
from torchkiln.matrix.model import Matrix, Variant

__all__ = ["Matrix", "Variant", "load_matrix"]
