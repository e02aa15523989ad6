"""Each patch's controls: they pass with it on, and fail or do more work with it alone skipped.

Run it with the hook, as in an image: `python patch_controls.py [--thorough] [--gpu] [ID ...]`.
It needs no pytest. torch is imported once, and each side and each control is a fork of that.
Where upstream has mended a fault, the control must pass without the patch, which shows that.
"""

import argparse
import contextlib
import gc
import importlib
import multiprocessing
import os
import pkgutil
import re
import sys
import tempfile

import controls
from controls.common import (
    CONTROLS,
    FOLDERS,
    TORCH,
    TRITON,
    as_earlier_job,
    finds_a_gpu,
    forked,
    patch_torch_itself_again,
)

from torchkiln_core.patches import apply, status
from torchkiln_core.patches.catalog import PATCHES
from torchkiln_core.patches.declare import IMPORT


def import_patched_modules(patches, skipped):
    # Searching all that these imports make for garbage would take a third of their time.
    gc.disable()
    for patch in patches:
        version = TORCH if PATCHES[patch].package == "torch" else TRITON
        own = PATCHES[patch].own_modules_in(version)  # other libraries may not be installed
        for target in (each for each in PATCHES[patch].targets_in(version) if each.module in own):
            if target.module.endswith("autotune_cache"):  # torch 2.7 can't import that first
                importlib.import_module("torch._inductor.codecache")
            if target.module.endswith("runtime_wrappers"):  # nor can any release import that
                importlib.import_module("torch._dynamo")
            if target.attribute != IMPORT or not skipped:
                importlib.import_module(target.module)
            assert skipped or (patch, target.module) in apply.applied, f"{patch} did not apply"
    gc.freeze()
    gc.enable()


def serve_side(connection, patches, skipped):
    folder = tempfile.mkdtemp(dir=controls.SCRATCH.name)
    os.environ.update(TORCHKILN_SKIP=skipped, TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor")
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    import_patched_modules(patches, skipped)

    def run(function, also_skipped):
        if also_skipped:
            os.environ["TORCHKILN_SKIP"] = also_skipped
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
            patch_torch_itself_again()
        os.chdir(tempfile.mkdtemp(dir=folder))
        value = function()
        assert not apply._warned, f"{apply._warned} fell back"
        return value

    while request := connection.recv():
        connection.send(forked(run, *request))


@contextlib.contextmanager
def side(patches, skipped=""):
    """A process that has imported what these patches change, with one patch skipped or with none.

    Yields a function that runs a control in a fork of that process, and returns its outcome.
    """
    ours, theirs = multiprocessing.Pipe()
    if not (pid := os.fork()):
        ours.close()
        if error := forked(serve_side, theirs, patches, skipped).get("error"):
            print(error, file=sys.stderr, flush=True)
        os._exit(0)
    theirs.close()

    def outcome_of(control, also_skipped=""):
        ours.send((control.function, also_skipped))
        return ours.recv()

    yield outcome_of
    ours.send(None)
    os.waitpid(pid, 0)


def verdict(each, on, off):
    """Whether the control came out as it should, and what was seen. `off` is None if not needed."""
    if "error" in on:
        return False, f"it fails with every patch as it is:\n{on['error']}"
    if off is None or not each.bites:
        return "error" not in (off or on), (off or on).get("error", "this release does not need it")
    if each.fails_with:
        error = off.get("error", "")
        # A traceback's lines of source are indented, and may quote the very words.
        said = [line for line in error.splitlines() if re.search(each.fails_with, line)]
        if said := [line for line in said if not line.startswith(" ")]:
            return True, f"without it: {said[-1][:120]}"
        return False, error or "it passes without the patch too"
    if "error" in off:
        return False, off["error"]
    (work, answer), (more_work, same_answer) = on["value"], off["value"]
    if answer != same_answer:
        return False, f"it gives {answer}, and upstream {same_answer}"
    return work * 3 < more_work, f"{work} with it, and {more_work} without"


def try_patch(patch, with_all_on, *, has_gpu, only_gpu):
    """Print a line for each of its controls, and return whether none has failed."""
    state = status.of(PATCHES[patch], FOLDERS[PATCHES[patch].package]).status
    its_own = [each for each in CONTROLS if each.patch == patch]
    if state not in (status.ON, status.NOT_NEEDED):
        print(f"FAILED {patch} is {state}")
        return False
    if state == status.ON and not its_own:
        print(f"FAILED {patch} has no control")
        return False

    runnable = []
    for each in its_own:
        if each.needs_gpu and not has_gpu:
            print(f"skipped {patch} ({state}) {each.function.__name__}: it needs a GPU")
        elif each.needs_gpu or not only_gpu:
            runnable.append(each)
    on = {each: with_all_on(each) for each in runnable}
    off = {}
    if all(target.module == "torch" for target in PATCHES[patch].targets):
        off = {each: with_all_on(each, also_skipped=patch) for each in runnable}
    elif state == status.ON and runnable:
        with side([patch], skipped=patch) as without_it:
            off = {each: without_it(each) for each in runnable}

    verdicts = {each: verdict(each, on[each], off.get(each)) for each in runnable}
    for each, (passed, detail) in verdicts.items():
        word = "passed" if passed else "FAILED"
        print(f"{word} {patch} ({state}) {each.function.__name__}: {detail}")
    return all(passed for passed, _ in verdicts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these patches")
    parser.add_argument("--thorough", action="store_true", help="try every instruction set")
    parser.add_argument("--gpu", action="store_true", help="only the controls that need a GPU")
    parser.add_argument(
        "--stdin", action="store_true", help="read the ids from stdin, and say when each is done"
    )
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # a fork would print what is buffered once more
    for module in pkgutil.iter_modules(controls.__path__):
        importlib.import_module(f"controls.{module.name}")
    has_gpu = as_earlier_job(finds_a_gpu)
    ids = args.ids or PATCHES
    usable = [
        p.id for p in PATCHES.values() if status.of(p, FOLDERS[p.package]).status == status.ON
    ]

    all_passed = True
    with side([patch for patch in ids if patch in usable]) as with_all_on:
        for patch in map(str.strip, sys.stdin) if args.stdin else ids:
            all_passed &= try_patch(patch, with_all_on, has_gpu=has_gpu, only_gpu=args.gpu)
            if args.stdin:
                print(f"done with {patch}")
    sys.exit(0 if all_passed else 1)


if __name__ == "__main__":
    with controls.SCRATCH:
        main()
