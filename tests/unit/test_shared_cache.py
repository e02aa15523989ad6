"""A team's cache, with files that stand for compiled code."""

import os
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln.container import host_settings
from torchkiln_core.cache import snapshots
from torchkiln_core.cache.shared import OFFER_TO, READ_FROM, fetch, index, offer, trust
from torchkiln_core.util.errors import KilnError

CACHE = "v1-image-cpu"


def files_of(model):
    return [f"inductor/aotautograd/a{model}/entry", f"triton/{model:K<52}/kernel.ptx"]


def run_job(live, names):
    """As a job leaves its cache. The times are set, since a test is faster than a file's clock."""
    live.mkdir(parents=True, exist_ok=True)
    now = time.time_ns()
    with (live / offer.STARTS).open("a") as starts:
        starts.write(f"{now}\n")
    for name in names:
        (live / name).parent.mkdir(parents=True, exist_ok=True)
        (live / name).write_text("{}")
        os.utime(live / name, ns=(now + 1, now + 1))
    return live


def held(live):
    return sorted(name for name, _ in snapshots.compiled_files(live))


@pytest.fixture
def team(tmp_path):
    """A shared cache with two models."""
    for model in ("bert", "gpt"):
        live = run_job(tmp_path / "ann" / CACHE, files_of(model))
    assert len(offer.offer(live, tmp_path / "team")) == 2
    return tmp_path / "team"


@pytest.fixture
def reader(tmp_path):
    def reader(*tops, cache=CACHE):
        (live := tmp_path / "bob" / cache).mkdir(parents=True, exist_ok=True)
        warnings = []
        return fetch.SharedCaches(tops, live, 1 << 30, warnings.append), live, warnings

    return reader


def test_a_job_unpacks_its_own_model_and_no_other(team, reader):
    caches, live, warnings = reader(team)
    assert held(live) == []
    caches.fetch("agpt", whole=True)
    assert (held(live), warnings) == (files_of("gpt"), [])
    caches.fetch(f"{'bert':K<52}", whole=False)
    assert set(held(live)) - set(files_of("gpt")) == {files_of("bert")[1]}


def test_only_the_snapshot_with_the_key_is_opened(team, reader, monkeypatch):
    opened, real = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or real(path))
    caches = reader(team)[0]
    for key in ("agpt", "a-model-that-nobody-has"):
        caches.fetch(key, whole=True)
    assert len(opened) == 1


def test_what_was_fetched_is_not_offered_again(team, reader):
    caches, live, _ = reader(team)
    caches.fetch("agpt", whole=True)
    assert offer.offer(live, team) == []


def test_anyone_can_read_an_offer_whatever_the_umask(tmp_path):
    live, before = run_job(tmp_path / CACHE, files_of("gpt")), os.umask(0o077)
    try:
        offer.offer(live, tmp_path / "team")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "team").rglob("*")} == {
        0o755,
        0o644,
    }


@pytest.mark.parametrize("pattern", ["", "torchkiln-shared-*", "*/v1-*", "*/*/*.zip"])
def test_what_any_user_can_write_is_refused(team, reader, pattern, capfd):
    for path in team.glob(pattern) if pattern else [team]:
        path.chmod(0o777)
    caches, live, warnings = reader(team)
    caches.fetch("agpt", whole=True)
    assert held(live) == []
    assert "any user can write to it" in "".join(warnings) + capfd.readouterr().err


def test_a_folder_that_any_user_can_replace_is_refused_unless_its_parent_is_sticky(team):
    team.parent.chmod(0o777)
    assert "any user can replace it" in trust.objection(team)
    with pytest.raises(KilnError, match="nothing was shared"):
        offer.prepare(team)
    team.parent.chmod(0o1777)
    assert trust.objection(team) is None


def test_nothing_is_unpacked_outside_the_cache(team, reader, tmp_path):
    names = ["../../out", f"{tmp_path}/out", "inductor/aotautograd/agpt/../../../../out", "home/rc"]
    for path in team.rglob("*.zip"):
        with zipfile.ZipFile(path, "a") as archive:
            for name in names:
                archive.writestr(name, "x")
    caches, live, _ = reader(team)
    caches.fetch("agpt", whole=True)
    assert held(live) == files_of("gpt")
    assert not [*tmp_path.rglob("out"), *tmp_path.rglob("rc")]


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 30)])
def test_the_index_is_not_needed_and_a_harmed_snapshot_ends_no_job(team, reader, harm):
    harm(next(team.rglob(index.FILE)))
    caches, live, _ = reader(team)
    caches.fetch("agpt", whole=True)
    harm(min(team.rglob("*.zip")))
    caches.fetch("abert", whole=True)
    assert held(live) == files_of("gpt")


def test_a_missing_folder_and_another_cpu_are_named(team, reader, tmp_path):
    assert "Is it mounted" in reader(tmp_path / "none", team)[2][0]
    assert "another image or CPU" in reader(team, cache="v1-image-other")[2][0]


def test_eight_writers_lose_nothing(tmp_path, reader):
    lives = [run_job(tmp_path / f"node{n}" / CACHE, files_of(f"m{n}")) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda live: offer.offer(live, tmp_path / "team"), lives))
    caches, live, _ = reader(tmp_path / "team")
    for number in range(8):
        caches.fetch(f"am{number}", whole=True)
    assert held(live) == sorted(name for each in lives for name in held(each))


def test_a_graph_is_found_behind_many_later_batches_which_come_with_it(team, reader, tmp_path):
    for number in range(12):
        offer.offer(run_job(tmp_path / "ann" / CACHE, [f"inductor/ab/{number}.best_config"]), team)
    caches, live, _ = reader(team)
    caches.fetch("agpt", whole=True)
    assert len(held(live)) == len(files_of("gpt")) + 12


def test_what_is_saved_in_mid_compile_goes_with_the_graph_to_come(tmp_path, reader):
    early = ["graphs/agpt.json", "inductor/ab/kernel.py"]
    for names in (early, files_of("gpt")):
        offer.offer(run_job(tmp_path / "ann" / CACHE, names), tmp_path / "team")
    caches, live, _ = reader(tmp_path / "team")
    caches.fetch("agpt", whole=True)
    assert held(live) == sorted(early + files_of("gpt"))


def test_a_job_offers_neither_older_work_nor_another_teams(team, reader, tmp_path, monkeypatch):
    monkeypatch.setenv(READ_FROM, str(team))
    caches, live, _ = reader(team)
    run_job(live, files_of("private"))
    started = time.time_ns()
    caches.fetch("agpt", whole=True)
    run_job(live, [*files_of("new"), *files_of("gpt")])
    made = offer.offer(live, tmp_path / "public", started)
    assert sorted(name for name, _ in snapshots.contents(made)) == files_of("new")


def test_each_saved_snapshot_is_offered_apart_and_only_once(tmp_path, reader):
    store, late = tmp_path / "store" / CACHE, "inductor/ab/late.best_config"
    store.mkdir(parents=True)
    for names in (files_of("bert"), files_of("gpt"), [late]):
        snapshots.pack(run_job(tmp_path / "node", names), names, store, 0o600)
    for scratch, count in ((tmp_path / "first", 3), (tmp_path / "second", 0)):
        scratch.mkdir()
        assert len(offer.offer_saved(store, tmp_path / "team", scratch)) == count
    caches, live, _ = reader(tmp_path / "team")
    caches.fetch("agpt", whole=True)
    assert held(live) == sorted([*files_of("gpt"), late])


_NAMES = st.sampled_from([name for model in "abcd" for name in files_of(model)])


@given(st.dictionaries(_NAMES, st.integers(0, 9)), st.sets(st.integers(0, 9)), st.data())
def test_each_new_file_is_in_one_batch_that_can_be_found(written, starts, data):
    new = [name for name in written if data.draw(st.booleans())]
    batches = list(offer.by_job(written, new, sorted(starts)))
    assert sorted(name for names, _ in batches for name in names) == sorted(new)
    for names, key in batches:
        assert bool(key) != any(map(index.is_of_a_graph, names))
        times = [written[name] for name in names]
        assert not any(min(times) < start <= max(times) for start in starts)


def test_run_binds_shared_caches_read_only_and_leaves_out_a_refused_one(team, tmp_path):
    (opened := tmp_path / "open").mkdir()
    opened.chmod(0o777)
    env = {READ_FROM: f"{team}:{opened}:{tmp_path}/absent", OFFER_TO: str(tmp_path / "new")}
    binds, settings = host_settings.for_shared_caches(env)
    assert {bind.source.name: bind.writable for bind in binds} == {"team": False, "new": True}
    assert settings == env | {READ_FROM: str(team)}
