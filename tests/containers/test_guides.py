"""Follows each guide in docs/guides as a reader would: its `sh` blocks are run in their order.

A block must succeed, and must print each line of the `text` blocks that follow it. All the guides
share one project, one image and one SIF.
"""

import grp
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import services
from manual import blocks_in, missing_from
from support import ROOT, read_certificate

from torchkiln.container.target import project_image
from torchkiln.util import this_machine

pytestmark = pytest.mark.full(part="guides")
needs_slurm = pytest.mark.skipif(os.geteuid() != 0, reason="slurmd needs root")

# It would change this system, and the tests run in what it installs.
NOT_RUN = "1. Install torchkiln"
WITHOUT_A_GPU = {
    ".pub --require-gpu": ".pub --allow-no-gpu",
    " --require-gpu": "",
    " --sign ": " --allow-no-gpu --sign ",
    "level gpu: ran on …": "level no-gpu: …",
}


class Shell:
    """A reader's bash. Its folder, variables and functions last from one command to the next."""

    def __init__(self, site, folder, env=()):
        self.site, self.folder = site, folder
        self.env = os.environ | site.env | dict(env)
        self.state = Path(tempfile.mkdtemp(dir=site.top), "state")
        self.state.touch()

    def type(self, commands):
        state = shlex.quote(str(self.state))
        save = f"{{ export -p; declare -f; printf 'cd %q\\n' \"$PWD\"; }} > {state}"
        script = f". {state}\ntrap {shlex.quote(save)} EXIT\nset -e\n{commands}"
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        done = subprocess.run(
            ["bash", "-c", script], cwd=self.folder, env=self.env, text=True, **pipes
        )
        print(f"$ {commands}{done.stdout}")
        return done

    def follow(self, guide, *, failing=(), before_each="", placeholders=()):
        """Returns what each step printed, by its number. The steps in `failing` exit with 1."""
        page = (ROOT / f"docs/guides/{guide}.md").read_text()
        for old, new in (self.site.placeholders | dict(placeholders)).items():
            page = page.replace(old, new)
        printed = {}
        for block in (each for each in blocks_in(page) if each.heading != NOT_RUN):
            assert "example.org" not in block.commands, "a placeholder is left"
            step, done = (
                int(block.heading.partition(".")[0]),
                self.type(before_each + block.commands),
            )
            where = f"{guide}.md, {block.heading}:\n{done.stdout}"
            assert done.returncode == (step in failing), where
            assert missing_from(done.stdout, block.promised) == [], where
            printed[step] = printed.get(step, "") + done.stdout
        return printed


class Site:
    """This machine, as the reader's workstation and as their cluster."""

    def __init__(self, top):
        self.top, self.project, self.shared = top, top / "demo", top / "shared"
        for name in ("demo", "scratch"):
            (self.shared / name).mkdir(parents=True)
        self.placeholders = {
            "/shared": str(self.shared),
            "/path/to/torchkiln": str(ROOT),
            "login.example.org:": "",  # scp then copies on this machine
            "myteam": grp.getgrgid(os.getegid()).gr_name,
            "--partition=gpu": "--partition=live",
            " --gres=gpu:1": "",  # the tests' Slurm lists none, even where there is one
            **({} if this_machine.has_gpu() else WITHOUT_A_GPU),
        }
        self.env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.env |= {"APPTAINER_USERNS": "1"} if os.geteuid() == 0 else {}
        # A new scratch folder is what makes a new node: the cache goes there.
        self.on_a_new_node = f'export TMPDIR="$(mktemp -d -p {self.shared}/scratch)"\n'

    def workstation(self, folder):
        """With a cache of its own, since the engine's volume may be warm from an earlier run."""
        return Shell(self, folder, {"TORCHKILN_CACHE": str(self.top / "cache")})


@pytest.fixture(scope="module")
def site(oci, big_files):
    (top := big_files / "guides").mkdir()
    yield (site := Site(top))
    tag = project_image(site.project.resolve())[0]
    subprocess.run([oci.program, "rmi", tag, f"{tag}-packages"], capture_output=True)


@pytest.fixture(scope="module")
def slurm():
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as folder,
        services.slurm(Path(folder)) as env,
    ):
        yield env


@pytest.fixture(scope="module")
def after_the_first_guide(site):
    return site.workstation(site.top).follow("your-project")


@pytest.fixture(scope="module")
def after_the_cluster_guide(site, slurm, after_the_first_guide):
    as_on_a_network = {"TORCHKILN_SNAPSHOTS": "on"}
    shell = Shell(site, site.project, slurm | as_on_a_network)
    return shell.follow("cluster", before_each=site.on_a_new_node)


def test_run_your_project(site, after_the_first_guide):
    certificate = read_certificate(site.project / "dist/demo")
    assert (certificate["passed"], certificate["scope"]) == (True, "quick")
    assert (site.project / "torchkiln.lock").exists()


def test_find_out_why_a_compile_fails_or_is_cold(site, after_the_first_guide):
    printed = site.workstation(site.project).follow("failing-or-cold", failing={1, 3})
    assert "Traceback" in (site.project / "job.log").read_text()
    assert printed[2].startswith("no-cxx-compiler\n") or this_machine.has_gpu()


@needs_slurm
def test_check_your_own_script(site, image, tmp_path):
    Shell(site, tmp_path).follow("check")


def test_take_it_to_a_cluster(site, after_the_cluster_guide):
    assert list(site.shared.glob("demo/cache/torchkiln-*/snapshots/*/*.zip"))
    assert len(list(site.shared.glob("scratch/*/torchkiln-*/v1-*/inductor/fxgraph"))) == 2


@needs_slurm
def test_start_warm_as_a_team(site, after_the_cluster_guide):
    shell = Shell(site, site.shared)
    shell.type(site.on_a_new_node)
    shell.follow("team")
    # What the last step shared serves the next teammate.
    in_image = f"apptainer exec --nv --bind {site.shared} torchkiln-demo.sif"
    job = f"{in_image} python /app/train.py 64\n{in_image} torchkiln why\n"
    done = shell.type(f'export TORCHKILN_CACHE="$(mktemp -d)"\n{job}')
    assert "graphs: 1 hit, 0 missed" in done.stdout


@needs_slurm
def test_offer_it_to_a_site(oci, site, slurm, after_the_cluster_guide, tmp_path):
    shell = Shell(site, site.project, slurm | {"COSIGN_PASSWORD": services.PASSWORD})
    shell.type(". /usr/share/lmod/lmod/init/bash\n")
    with services.registry(tmp_path) as host:
        plain_http = {"apptainer pull": "apptainer pull --no-https --disable-cache"}
        shell.follow("site", placeholders={"registry.example.org": host, **plain_http})
    certificate = read_certificate(site.project / "dist/demo")
    assert (certificate["passed"], certificate["scope"]) == (True, "full")
    fleet = site.shared / "containers/dist/demo-fleet"
    nodes = json.loads((fleet / "fleet.json").read_text())["nodes"]
    assert {name: each["status"] for name, each in nodes.items()} == {
        "n1": "passed",
        "n2": "passed",
    }
    assert read_certificate(fleet / "nodes/n1")["content_digest"] == certificate["content_digest"]
