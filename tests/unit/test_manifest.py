import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.host.mounts import parse_mounts
from torchkiln_core.image.manifest import (
    Manifest,
    added_mounts,
    compare,
    links_to_mounted_files,
    made_by_enroot,
    scan,
)
from torchkiln_core.image.verify import compare_with_manifest, parse_apptainer_env

tables = st.dictionaries(st.text("ab/", max_size=3), st.text("xy", max_size=2), max_size=4)


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "usr/lib64").mkdir(parents=True)
    (tmp_path / "etc").mkdir()
    (tmp_path / "usr/file").write_text("content")
    (tmp_path / "usr/link").symlink_to("file")
    return tmp_path


def digest(root):
    return Manifest(scan(str(root)), {}).digest()


def test_the_digest_of_format_1_never_changes():
    manifest = Manifest({"/a": "444 00", "/b": "-> a"}, {"PATH": "/bin"})
    assert (
        manifest.digest()[7:] == "519e957fd8595573402d850dcd8afa927e97f3a7a8892eb4007e06862c346d68"
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda root: (root / "usr/file").write_text("Content"),
        lambda root: (root / "usr/file").chmod(0o755),
        lambda root: (root / "usr/link").unlink(),
        lambda root: (root / "added").touch(),
        lambda root: (root / "usr/lib64/libcuda.so.1").touch(),
    ],
)
def test_content_changes_the_digest(tree, change):
    before = digest(tree)
    change(tree)
    assert digest(tree) != before


def test_what_runtimes_do_leaves_the_digest(tree):
    before = digest(tree)
    os.utime(tree / "usr/file", (1, 1))
    (tree / "mount-point").mkdir()
    (tree / "etc/hosts").write_text("127.0.0.1 localhost")
    (tree / ".dockerenv").touch()
    for name in (
        *("lib64/libcuda.so.1", "lib64/libGLX_indirect.so.0", "lib64/gbm/nvidia-drm_gbm.so"),
        "lib/xorg/modules/extensions/libglxserver_nvidia.so",
    ):
        (tree / "usr" / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / "usr" / name).symlink_to("a-file-of-the-driver")
    assert digest(tree) == before


def test_a_mount_is_skipped_only_if_it_covers_nothing_of_the_image():
    mounts = ["/", "/scratch", "/usr/include", "/usr/bin/gcc", "/usr/bin/nvidia-smi"]
    recorded = ["/usr/include/sys/a.h", "/usr/bin/gcc"]
    assert added_mounts(mounts, recorded) == {"/scratch", "/usr/bin/nvidia-smi"}


@given(tables, tables, tables, tables)
def test_digests_differ_exactly_when_a_difference_is_named(files, env, other_files, other_env):
    one, other = Manifest(files, env), Manifest(other_files, other_env)
    assert bool(compare(one, other).describe()) == (one.digest() != other.digest())
    assert compare_with_manifest(one, other).identical == (one == other)
    assert (compare_with_manifest(one, other).check.status == "passed") == (
        files.items() <= other_files.items()
    )


@given(st.dictionaries(st.from_regex(r"[A-Z]\w{0,4}", fullmatch=True), st.text("a \"\\$`'{}\n#")))
def test_env_comes_back_from_apptainers_script(env):
    def line(name, value):
        for special in '\\"`$':
            value = value.replace(special, "\\" + special)
        return (
            f'export {name}="${{{name}:-"{value}"}}"' if value else f'export {name}="${{{name}:-}}"'
        )

    script = "\n".join(["#!/bin/sh", *(line(*item) for item in env.items())])
    assert parse_apptainer_env({"10-docker2singularity.sh": script}) == env


def test_a_definition_files_environment_counts():
    assert parse_apptainer_env({"90.sh": "# stock comment\n"}) == {}
    assert parse_apptainer_env({"90.sh": "  export A=1\n"}) == {"90.sh": "export A=1"}


@given(st.text("ab \t\n\\-04", min_size=1))
def test_mount_points_with_odd_names(name):
    escaped = "".join(f"\\{ord(c):03o}" if c in " \t\n\\" else c for c in name)
    [mount] = parse_mounts(f"36 35 98:0 / /{escaped} rw master:1 - lustre 10.0.0.1:/fs rw\n")
    assert (mount.point, mount.kind) == (f"/{name}", "lustre")


def test_only_new_links_that_end_at_a_mounted_file_are_the_runtimes(tree):
    (tree / "usr/driver.so.1").touch()
    links = {"a": "driver.so.1", "b": "a", "own": "a", "to-file": "file", "to-folder": "lib64"}
    for name, target in links.items():
        (tree / "usr" / name).symlink_to(target)
    mounted, root = ["/usr/driver.so.1", "/usr/lib64"], str(tree.resolve())
    found = links_to_mounted_files(scan(root, mounted), mounted, ["/usr/own"], root)
    assert found == {"/usr/a", "/usr/b"}


@pytest.mark.parametrize(
    ("setting", "is_enroots"),
    [('APT::Sandbox::User "root";\n', True), ('APT::Update::Pre-Invoke {"other";};\n', False)],
)
def test_enroots_file_for_apt_is_passed_over_only_as_enroot_writes_it(tree, setting, is_enroots):
    recorded = scan(str(tree))
    (tree / "etc/rc").touch()
    (tree / "etc/apt/apt.conf.d").mkdir(parents=True)
    (tree / "etc/apt/apt.conf.d/enroot").write_text(setting)
    assert bool(made_by_enroot(scan(str(tree)), recorded, str(tree))) == is_enroots
