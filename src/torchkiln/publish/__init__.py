"""Push an image, its SIF, certificate and SBOM to a registry, and check what was pulled."""
