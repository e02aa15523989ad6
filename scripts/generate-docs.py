"""Rewrite what is made from the matrix and the source. With --check, fail if it is stale."""

import json
import re
import sys
from pathlib import Path

from reference import catalogs, certificate, commands, declared, variables

from torchkiln.matrix import Matrix, load_matrix
from torchkiln.matrix.model import editor_schema
from torchkiln.report import variants
from torchkiln.util import platforms
from torchkiln_core.util.errors import KilnError, run_command
from torchkiln_core.util.files import write_atomically

ROOT = Path(__file__).resolve().parents[1]
_VARIANTS = re.compile(r"(<!-- variants.*?-->\n).*?(<!-- end of variants -->)", re.DOTALL)


def readme(matrix: Matrix) -> str:
    table = variants.markdown(matrix)
    text, count = _VARIANTS.subn(
        lambda old: old[1] + table + old[2], (ROOT / "README.md").read_text()
    )
    if not count:
        fix = "Put `<!-- variants -->` and `<!-- end of variants -->` where it belongs."
        raise KilnError("README.md has no place for the table of variants", fix)
    return text


def main() -> int:
    matrix = load_matrix(ROOT / "matrix.yaml", platform=platforms.AMD64)  # whatever this host is
    wanted = {
        "README.md": readme(matrix),
        "docs/reference/commands.md": commands.page(ROOT / "noxfile.py"),
        "docs/reference/variables.md": variables.page(),
        "docs/reference/patches.md": catalogs.patches(matrix),
        "docs/reference/miscompiles.md": catalogs.miscompiles(matrix),
        "docs/reference/scenarios.md": catalogs.scenarios(),
        "docs/reference/failures.md": catalogs.failures(),
        "docs/reference/certificate.md": certificate.page(),
        "docs/reference/repairs.md": declared.repairs(),
        "docs/reference/checks.md": declared.checks(),
        "docs/reference/matrix.md": declared.matrix(),
        "matrix.schema.json": json.dumps(editor_schema(), indent=1) + "\n",
    }
    for name, text in wanted.items():
        if not (ROOT / name).exists() or (ROOT / name).read_text(encoding="utf-8") != text:
            if "--check" in sys.argv:
                raise KilnError(f"{name} is stale", "Run `nox -s docs`.")
            write_atomically(ROOT / name, text)
    return 0


if __name__ == "__main__":
    run_command(main)
