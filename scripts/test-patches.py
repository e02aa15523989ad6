"""Run the patches' controls in an image and, if they pass, record its torch and Triton as tested.

Usage: test-patches.py IMAGE. This checkout's core takes the place of the image's own for the run.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from torchkiln import engines
from torchkiln.engines import Bind, Launch
from torchkiln.util import paths
from torchkiln_core.util.errors import CHECK_FAILED, KilnError, run_command, say
from torchkiln_core.util.files import write_atomically

TESTED = paths.CORE / "patches/tested.json"
CONTROLS = paths.DATA / "tests/torch/scripts"
Hashes = dict[str, dict[str, dict[str, str]]]  # by package, release and module

_SITE = "import sysconfig; print(sysconfig.get_paths()['purelib'])"
_HASHES = """
import json
from torchkiln_core.image import stack
from torchkiln_core.patches import catalog, status
from torchkiln_core.util.versions import release

found = {}
for patch in catalog.PATCHES.values():
    folder = f"{stack.load().site}/{patch.package}"
    version = status.version_of(patch.package, folder)
    hashes = found.setdefault(patch.package, {}).setdefault(version, {})
    for module in patch.own_modules_in(release(version)):
        hashes[module] = status.hash_of(folder, module)
print(json.dumps(found))
"""
# The stack is recorded anew, as a build with this core would.
_RUN = (
    "python -c 'from torchkiln_core.image import stack; stack.record()' "
    "&& python /controls/patch_controls.py --thorough"
)


def ask(image: str, code: str, *binds: Bind) -> str:
    result = engines.run(engines.find_oci(), Launch(image, ["python", "-c", code], binds=binds))
    if not result.ok:
        raise KilnError(f"{image} did not answer: {result.ending}", "Name a torchkiln image.")
    return result.stdout.strip()


def record(found: Hashes, path: Path) -> None:
    tested = json.loads(path.read_text())
    for package, releases in found.items():
        tested.setdefault(package, {}).update(releases)
    write_atomically(path, json.dumps(tested, indent=1, sort_keys=True) + "\n")


def main() -> int:
    if len(sys.argv) != 2:
        raise KilnError("one image must be named", "Run `scripts/test-patches.py torchkiln:cu130`.")
    image = sys.argv[1]
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        copy = Path(shutil.copytree(paths.CORE, f"{folder}/core"))
        site = ask(image, _SITE)
        hook = Bind(paths.IMAGES / "files/torchkiln.pth", f"{site}/torchkiln.pth")
        core = [Bind(copy, f"{site}/{paths.CORE.name}"), hook]
        found = json.loads(ask(image, _HASHES, *core))
        record(found, copy / TESTED.relative_to(paths.CORE))
        launch = Launch(image, ["sh", "-c", _RUN], binds=[*core, Bind(CONTROLS, "/controls")])
        result = engines.run(engines.find_oci(), launch)
    print(result.stdout, end="")
    if not result.ok:
        say(f"{result.stderr}the controls did not pass, so nothing is recorded")
        return CHECK_FAILED
    record(found, TESTED)
    say(f"recorded {', '.join(f'{name} {min(each)}' for name, each in found.items())} in {TESTED}")
    return 0


if __name__ == "__main__":
    run_command(main)
