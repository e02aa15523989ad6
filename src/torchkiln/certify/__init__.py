"""Run the core's checks through an engine, and write the certificate."""

from torchkiln.certify.run import certify, require_checks

__all__ = ["certify", "require_checks"]
