# What stops `nox -s release-VARIANT`: a critical fault that `torchkiln lock --upgrade` could mend.
only-fixed: true
fail-on-severity: critical
# A variant is one release of torch, so no upgrade of its locks mends these. SECURITY.md says so,
# and `nox -s scan-VARIANT` lists them.
ignore:
  - package: {name: torch}
  - package: {name: pytorch}
