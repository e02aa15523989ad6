"""Real engines and a really built cu130. With no engine, these tests fail: they do not skip."""

import hashlib
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from support import ROOT, checks_of, read_certificate, torchkiln

from torchkiln import engines
from torchkiln.build.base import ensure_base
from torchkiln.util import this_machine
from torchkiln_core.cache.locks import locked

IMAGE = "torchkiln:cu130"


@pytest.fixture(scope="session")
def oci():
    return engines.find_oci()


@pytest.fixture(scope="session")
def image(oci, tmp_path_factory):
    # One worker builds it. The others wait, and then find it in the engine's cache.
    with locked(str(tmp_path_factory.getbasetemp().parent / "build.lock")):
        done = torchkiln("build", "cu130")
    assert done.returncode == 0, done.stderr
    return IMAGE


@pytest.fixture(scope="session")
def digest(oci, image):
    """The hash of the image's manifest. test_image.py holds that `verify` computes the same."""
    manifest = engines.run(oci, engines.Launch(image, ["cat", "/opt/torchkiln/manifest.json"]))
    return f"sha256:{hashlib.sha256(manifest.stdout.encode()).hexdigest()}"


@pytest.fixture(scope="session")
def big_files():
    """A folder that any user can read, and that goes at the end: pytest keeps its own."""
    with tempfile.TemporaryDirectory(prefix="torchkiln-tests-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def build(oci, tag, *lines, files=None):
    with tempfile.TemporaryDirectory() as context:
        if files:
            shutil.copytree(files, context, symlinks=True, dirs_exist_ok=True)
        Path(context, "Dockerfile").write_text("\n".join(lines))
        command = [*oci.build_command(), "--network=host", f"--tag={tag}", context]
        done = subprocess.run(
            ["env", "DOCKER_BUILDKIT=1", *command], capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def small_image(oci, image):
    """cu130's base, Python and core, without torch: for what needs many pushes or starts."""
    tag = f"test-{uuid.uuid4().hex[:8]}/torchkiln:small"  # each worker removes its own
    site = "/opt/python/lib/python3.12/site-packages"
    mount = f"--mount=type=bind,from={image},source=/opt/python,target=/mnt"
    unused = ["site-packages", "share", "include", "libpython*", "tcl*", "tk*", "idlelib"]
    left_out = " ".join(f"--exclude='{name}'" for name in unused)
    build(
        oci,
        tag,
        f"FROM {ensure_base(oci, 'trixie', None)}",
        "ENV PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        f"RUN {mount} mkdir -p {site} /opt/torchkiln /cache"
        f" && tar -C /mnt {left_out} -c . | tar -C /opt/python -x"
        f" && cp -a {site.replace('/opt/python', '/mnt')}/torchkiln_core {site}",
        "RUN echo {} > /opt/torchkiln/variant.json && torchkiln seal PATH",
    )
    yield tag
    subprocess.run([oci.program, "rmi", tag], capture_output=True)


@pytest.fixture(scope="session")
def small_sif(small_image, big_files):
    return converted(big_files / "small.sif", image=small_image)


def converted(out, *flags, image="cu130"):
    done = torchkiln("sif", image, "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="session")
def sif(image, big_files):
    return converted(big_files / "a, b: c.sif")


@pytest.fixture(scope="session")
def sandbox(image, big_files):
    return converted(big_files / "sandbox", "--sandbox")


@pytest.fixture(scope="session")
def derived(oci, image, big_files):
    """With DeepSpeed, accelerate and transformers."""
    listed = shutil.copy(ROOT / "tests/containers/deepspeed.txt", big_files)  # it gets a lock
    done = torchkiln("build", "cu130", "--with", listed)
    assert done.returncode == 0, done.stderr
    yield done.stdout.strip()
    subprocess.run([oci.program, "rmi", done.stdout.strip()], capture_output=True)


@pytest.fixture(scope="session")
def derived_sif(derived, big_files):
    return converted(big_files / "derived.sif", image=derived)


@pytest.fixture
def shell(oci, image):
    """Run a shell line in a container, and return the outcome."""

    def shell(line, *, image=image, status=0, timeout=600, **options):
        outcome = engines.run(
            oci, engines.Launch(image, ["bash", "-ec", line], **options), timeout=timeout
        )
        assert status is None or outcome.status == status, outcome.stdout + outcome.stderr
        return outcome

    return shell


@pytest.fixture
def derive(oci, image):
    """Build an image FROM ours with these Dockerfile lines."""
    tags = []

    def derive(*lines, base=image, files=None):
        tags.append(f"torchkiln-test:{uuid.uuid4().hex[:8]}")
        build(oci, tags[-1], f"FROM {base}", *lines, files=files)
        return tags[-1]

    yield derive
    for tag in tags:
        subprocess.run([oci.program, "rmi", tag], capture_output=True)


@pytest.fixture
def watched(oci, derive, image):
    """Make an image that no other test uses, and a function that lists its containers."""

    def watched(base=image):
        tag = derive(f"LABEL test={(mark := uuid.uuid4().hex)}", base=base)
        listing = [oci.program, "ps", "--all", "--quiet", f"--filter=label=test={mark}"]
        return tag, lambda: subprocess.check_output(listing, text=True).split()

    return watched


@pytest.fixture
def certify(tmp_path):
    """Certify through the command line. Returns the certificate and its checks by id."""

    def certify(target, *flags, only=(), env=None, out=tmp_path / "out"):
        done = torchkiln(
            "certify", target, "--out", out, *flags, *(f"--only={n}" for n in only), env=env
        )
        assert done.returncode in (0, 1), done.stderr
        certificate = read_certificate(out)
        assert certificate["passed"] == (done.returncode == 0)
        print(done.stdout)
        return certificate, checks_of(certificate)

    return certify


@pytest.fixture
def no_gpu():
    if this_machine.has_gpu():
        pytest.skip("this test is about hosts without a GPU")


@pytest.fixture
def gpu():
    if not this_machine.has_gpu():
        pytest.skip("this machine has no GPU")
