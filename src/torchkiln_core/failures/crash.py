"""What to tell the user whose job has just died, going by its traceback alone."""

from __future__ import annotations

import re

from .match import find_in_text

_DOCTOR = "`torchkiln doctor` checks this environment, and finds a variable that is to blame."
_FRAME = re.compile(r'File "[^"]*/site-packages/([^"]+?)\.py", line \d+, in (\S+)')
_THE_MODELS_FAULT = re.compile(r"torch\._dynamo\.exc\.(Unsupported|TorchRuntimeError|UserError)")
_THE_COMPILERS_FAULT = re.compile(r"InductorError|BackendCompilerFailed|InternalTorchDynamo")
_COMPILER = ("torch/utils/cpp_extension", "torch/_inductor", "torch/_dynamo", "triton/")
# A compiled model runs through these two, whatever goes wrong in it.
_WRAPPERS = ("/eval_frame", "/output_code")


def _died_importing_or_compiling(traceback: str) -> bool:
    frames = _FRAME.findall(traceback)
    imported = [file for file, function in frames if function == "<module>"]
    if any(file.startswith(("torch/", "triton/")) for file in imported):
        return True
    if _THE_MODELS_FAULT.search(traceback):
        return False
    files = [file for file, _ in frames if not file.endswith(_WRAPPERS)]
    is_in_compiler = any(file.startswith(_COMPILER) for file in files)
    return is_in_compiler or bool(_THE_COMPILERS_FAULT.search(traceback))


def advice(traceback: str) -> list[str]:
    """A proven cause is always named. A guess is worth a line only if the stack itself failed."""
    matches = find_in_text(traceback)
    if matches and matches[0].certain:
        kind = matches[0].kind
        return [f"{kind.id}: {kind.cause} The usual fix: {matches[0].fix}"]
    if not _died_importing_or_compiling(traceback):
        return []
    if not matches:
        return [_DOCTOR]
    kind = matches[0].kind
    check = f" To check: {kind.check}" if kind.check else ""
    return [f"perhaps {kind.id}: {kind.cause}{check} The usual fix: {matches[0].fix}", _DOCTOR]
