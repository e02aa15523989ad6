"""Two uncached builds of a variant hold the same files, and all but the last layer are the same."""

import json
import subprocess

import pytest
from support import torchkiln

from torchkiln.matrix import load_matrix
from torchkiln.util import paths

# The image's history has no compressed sizes. Libraries shrink by more than a fifth.
LARGEST_LAYER = 2.4e9


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.full(part="builds" if name == "cu130" else name))
        for name in load_matrix(paths.MATRIX).variants
    ],
)
def test_two_uncached_builds_have_one_content_digest(name, oci):
    tag = "torchkiln-test:again"

    def ask(*words):
        return subprocess.check_output([oci.program, *words], text=True)

    def build():
        done = torchkiln("build", name, "--no-cache", "--locked", "--tag", tag)
        assert done.returncode == 0, done.stderr
        try:
            run = ["run", "--rm", "--network=none", *oci.host_flags(), tag]
            manifest = json.loads(ask(*run, "cat", "/opt/torchkiln/manifest.json"))
            sizes = [int(n) for n in ask("history", "-H=false", "--format={{.Size}}", tag).split()]
            print(name, "has layers of", [size // 10**6 for size in reversed(sizes) if size], "MB")
            assert max(sizes) < LARGEST_LAYER
            return manifest, oci.require(tag)["RootFS"]["Layers"]
        finally:
            ask("rmi", tag)

    (first, first_layers), (second, second_layers) = build(), build()
    assert sorted(set(first["files"].items()) ^ set(second["files"].items())) == []
    assert first == second
    assert first_layers[:-1] == second_layers[:-1]


@pytest.mark.full(part="releases")
def test_another_torch_with_the_same_cuda_wheels_shares_their_layer(oci, image):
    """torch 2.12.0 has cu130's CUDA toolkit, and a newer cuBLAS."""
    done = torchkiln("build", "--torch=2.12.0", "--tag", tag := "torchkiln-test:other-torch")
    assert done.returncode == 0, done.stderr
    ours, other = (oci.require(name)["RootFS"]["Layers"] for name in (image, tag))
    subprocess.run([oci.program, "rmi", tag], check=True)
    assert (ours[0] == other[0], ours[1] == other[1]) == (True, False)
