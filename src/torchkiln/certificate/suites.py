"""The checks of a full run, for each number that the suite has had.

A certificate is judged by the list of its own number, so a new check voids no older certificate.
Never edit a suite that has been released: add one, and raise `SUITE` in the core's certificate.py.
"""

from dataclasses import dataclass, replace

from torchkiln_core.certify.certificate import Certificate


@dataclass(frozen=True)
class Suite:
    required: tuple[str, ...]  # these must have run
    workloads: tuple[str, ...]  # each must have run if the torch and the GPU allow it
    optional: tuple[str, ...]  # these may have been skipped

    @property
    def checks(self) -> tuple[str, ...]:
        return (*self.required, *self.workloads, *self.optional)


_SUITE_1 = Suite(
    required=(
        *("c-compiler", "cxx-compiler", "cuda-release", "torch-kernels", "nvcc", "triton-cubins"),
        *("triton-helper", "tools", "system-libraries", "resnet18", "unet-train"),
        *("read-only-home", "no-ldconfig", "old-host-cuda", "broken-host-cc"),
    ),
    workloads=(
        *("aot-inductor", "bert-dynamic", "cpu-graph", "cuda-extension", "ddp", "flex-attention"),
        *("gpt-train", "llama-decode", "matmul-autotune", "triton-kernel"),
    ),
    optional=(
        *("content", "gpu", "all-at-once", "deepspeed-cache", "apptainer-64mb-tmpfs"),
        *("no-cxx-compiler", "corrupt-cache-entry", "cache-lost-or-relocated", "home-unwritable"),
        *("arbitrary-uid-no-passwd", "user-site-shadows-image", "libstdcxx-older-than-compiler"),
        *("host-ld-library-path-shadows-wheels", "gcc-too-old", "cache-dir-noexec", "quota-full"),
        *("cache-owned-by-other-user", "tmpdir-missing-or-unbound", "stale-extension-lock"),
        *("compile-workers-exceed-cgroup", "no-c-compiler", "ninja-not-on-path"),
        *("host-cc-path-leaks-in", "host-cc-is-not-gcc", "cuda-home-or-nvcc-missing"),
        *("nvcc-torch-version-mismatch", "arch-list-empty-without-gpu"),
        *("ptxas-missing-or-unusable", "ptxas-too-old-for-gpu", "torch-triton-version-skew"),
        *("host-pythonpath-leaks-in", "libcuda-not-in-ldcache", "libcuda-dev-symlink-missing"),
        *("bad-libcuda-linked-and-cached", "cuda-stub-on-loader-path"),
    ),
)
_SUITE_2 = replace(
    _SUITE_1,
    required=(*_SUITE_1.required, "miscompiles", "operators"),
    optional=(*_SUITE_1.optional, "patches", "unpatched"),
)
SUITES = {1: _SUITE_1, 2: _SUITE_2}

# This version wrote no number into its certificates, and ran suite 1 and later suite 2.
_VERSION_WITHOUT_NUMBERS = "0.1.0"
_JOBS_OF_SUITE_1 = "torchkiln_core.scenarios.jobs"


def _is_of_suite_1(certificate: Certificate) -> bool:
    """What a certificate lacks proves nothing, since fields and checks can be cut out of it.

    So it must also show suite 1's own mark: its scenarios ran a module that only suite 1 had.
    """
    checks = certificate.checks_by_id
    later_checks = set(_SUITE_2.checks) - set(_SUITE_1.checks)
    later_fields = (certificate.recipe, certificate.miscompiles, certificate.patches)
    if later_checks & checks.keys() or any(field is not None for field in later_fields):
        return False
    commands = (str(check.figures.get("command", "")) for check in certificate.checks)
    return any(_JOBS_OF_SUITE_1 in command.split() for command in commands)


def number_of(certificate: Certificate) -> int | None:
    """The number of the suite that it ran, or None if it should give one and does not."""
    if certificate.suite is not None:
        return certificate.suite
    if certificate.torchkiln != _VERSION_WITHOUT_NUMBERS:
        return None
    return 1 if _is_of_suite_1(certificate) else 2
