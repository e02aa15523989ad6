"""Controls of the patches that take compiled code from a store, and note what a job compiles."""

import ctypes
import os
import pickle
import shutil
import sys
from pathlib import Path

from controls.common import (
    ANSWER,
    TORCH,
    as_earlier_job,
    assemble,
    codecache,
    compiles_afresh,
    control,
    inductors_folder,
    jobs_cache,
)
from torchkiln_core.cache import shared, snapshots, stores
from torchkiln_core.cache.autosave import Autosave
from torchkiln_core.cache.job_record import JobRecord
from torchkiln_core.cache.saving import Journal
from torchkiln_core.cache.unpacking import Unpacker


def as_teammate(live, function):
    """Run it in another job, which shares what it compiles. This job then lacks all of that."""
    top = Path("team").absolute()

    def job():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it says that it has shared
        os.environ[shared.OFFER_TO] = str(top)
        shared.begin_job(os.environ)
        autosave = Autosave(live, share_to=top, journal=Journal(live, os.environ[shared.JOB]))
        jobs_cache(live).save_with(autosave, is_a_worker=True)
        value = function()
        autosave.save()
        return value

    value = as_earlier_job(job)
    for file in list(snapshots.files_under(live)):
        (live / file.name).unlink()
    cache = jobs_cache(live)
    cache.unpacker = Unpacker(live, 1 << 30, print)
    cache.stores = stores.of_team(top, live.name, lambda _: None)
    return value


def forbid_starting(program):
    def watch(event, arguments):
        words = str(arguments[1]) if event == "subprocess.Popen" else ""
        assert program not in words, "it was compiled again"

    sys.addaudithook(watch)


@control("shared-graphs", "it was compiled again")
def a_graph_and_a_cpp_kernel_come_from_the_team():
    def kernel():
        return codecache().CppCodeCache.load(f"{ANSWER} // shared").answer()

    codecache().config.cpp.vec_isa_ok = False
    assert as_teammate(inductors_folder().parent, lambda: kernel() and compiles_afresh(23))
    forbid_starting("-shared")
    assert kernel() == 42
    assert not compiles_afresh(23), "it was compiled again"


@control("shared-kernels", "it was compiled again")
def a_triton_kernel_comes_from_the_team():
    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("live/triton")

    def assemble_and_mark():
        size = len(assemble())
        # Triton 2.2 starts ptxas where Python can't see it, so the team's copy also bears a mark.
        next(Path("live").rglob("*.cubin")).with_name("mark.txt").write_text("shared")
        return size

    size = as_teammate(Path("live").absolute(), assemble_and_mark)
    forbid_starting("--gpu-name")
    assert len(assemble()) == size
    assert any(Path("live").rglob("mark.txt")), "it was compiled again"


@control("moved-tuning", "it is tuned again", exists=TORCH >= (2, 8))
def a_kernel_from_another_cache_reads_and_saves_its_tuning_in_this_one():
    from torch._inductor.runtime.autotune_cache import AutotuneCache
    from triton import Config

    def of_kernel_in(cache):
        return AutotuneCache.create({}, f"{cache}/ab/cab{'x' * 49}.py", "hash")

    def best_size():
        best = of_kernel_in(theirs).read_best({}, configs)
        return best and best.kwargs["XBLOCK"]

    configs, theirs = [Config({"XBLOCK": size}) for size in (64, 128)], Path("theirs").absolute()
    of_kernel_in(inductors_folder()).save(configs[1], 0)
    assert best_size() == 128, "it is tuned again"
    pickled = pickle.dumps(of_kernel_in(inductors_folder()))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("mine")
    pickle.loads(pickled).save(configs[0], 0)
    assert best_size() == 64, "it is tuned again"
    assert not theirs.exists()


@control("shared-tuning", "it is tuned again", exists=TORCH >= (2, 5))
def a_result_of_autotuning_comes_from_the_team():
    from torch._inductor.runtime.autotune_cache import AutotuneCache
    from triton import Config

    def of_kernel():
        (inductors_folder() / "cd").mkdir(parents=True, exist_ok=True)
        return AutotuneCache.create({}, f"{inductors_folder()}/cd/ccd{'x' * 49}.py", "hash")

    configs = [Config({"XBLOCK": size}) for size in (64, 128)]
    as_teammate(inductors_folder().parent, lambda: of_kernel().save(configs[1], 0))
    best = of_kernel().read_best({}, configs)
    assert best and best.kwargs["XBLOCK"] == 128, "it is tuned again"


@control("built-extensions", "it was compiled again")
def an_extensions_object_comes_from_the_team_unless_its_header_differs():
    def load_with(number):
        from torch.utils import cpp_extension

        folder = os.environ["TORCH_EXTENSIONS_DIR"] = f"{live}/jobs/{os.getpid()}"
        Path("number.h").write_text(f"#define NUMBER {number}")
        cpp_extension.load("a", ["a.cpp"], is_python_module=False)
        return ctypes.CDLL(str(next(Path(folder).rglob("a.so")))).answer()

    def compiles():
        return Path("commands").read_text().count("-o a.o")

    live, compiler = Path("live").absolute(), Path("g++").absolute()
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {os.getcwd()}/commands\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    os.environ["CXX"] = str(compiler)
    Path("a.cpp").write_text('#include "number.h"\n' + ANSWER.replace("42", "NUMBER"))
    assert shutil.which("ccache"), "ccache is missing: scripts/install-test-tools installs it"
    assert as_teammate(live, lambda: load_with(7)) == 7
    before = compiles()
    assert as_earlier_job(lambda: load_with(7)) == 7
    assert compiles() == before, "it was compiled again"
    assert (load_with(8), compiles()) == (8, before + 1)


@control("graph-reports", "nothing was recorded")
def a_miss_is_recorded():
    record = JobRecord(str(live := Path("live").absolute()), [])
    jobs_cache(live).save_with(Autosave(live, record=record), is_a_worker=True)
    compiles_afresh(29)
    assert "miss" in [graph.status for graph in record.graphs], "nothing was recorded"
