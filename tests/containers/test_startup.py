"""The start-up hook in the real image, however the container is started."""

import json
import subprocess
import uuid

import pytest
from support import ROOT

from torchkiln import engines
from torchkiln.engines import Bind

SCRIPTS = [Bind(ROOT / "tests/containers/scripts", "/s")]
SITE = "/opt/python/lib/python3.12/site-packages"
# The repairs run as torch's module is made. Running that module as well would take seconds.
LOOK = (
    "import importlib.util as u, json, os; u.module_from_spec(u.find_spec('torch')); "
    "print(json.dumps({**os.environ}))"
)
SHOW = f'python -c "{LOOK}"'
BAD = {"CC": "/opt/site/gcc"}


@pytest.fixture
def look(shell):
    def look(before="", **options):
        outcome = shell(f"{before}\n{SHOW}", **options)
        return json.loads(outcome.stdout), outcome.stderr.splitlines()

    return look


def test_a_healthy_start_says_nothing(look):
    env, said = look()
    assert said == []
    assert env["TRITON_CACHE_DIR"].startswith("/cache/torchkiln-0/v1-cu130-")
    assert (
        env["TRITON_PTXAS_PATH"]
        == env["TRITON_PTXAS_BLACKWELL_PATH"]
        == "/opt/torchkiln/ptxas/bin/ptxas"
    )


def test_a_replacement_is_one_line_that_says_what_and_why(look):
    env, said = look(env=BAD)
    assert env["CC"] == "/usr/bin/gcc"
    assert said == [
        "torchkiln: CC=/opt/site/gcc is not a program in this container; using CC=/usr/bin/gcc"
    ]


@pytest.mark.parametrize(
    ("switch", "lines", "others_run"),
    [
        ({"TORCHKILN": "off"}, 0, False),
        ({"TORCHKILN": "warn"}, 1, False),
        ({"TORCHKILN_SKIP": "compilers"}, 0, True),
    ],
)
def test_switches(look, switch, lines, others_run):
    env, said = look(env=BAD | switch)
    assert (env["CC"], len(said), "TRITON_CACHE_DIR" in env) == (BAD["CC"], lines, others_run)


def test_warn_mode_writes_nothing(shell):
    shell(f'{SHOW}; test -z "$(ls -A /cache)"', env={"TORCHKILN": "warn"}, user=54321)


def test_torchkiln_env_gives_a_shell_the_same_settings(look, shell):
    options = {"env": {"CC": "/a b/$(touch /tmp/ran)\ntouch /tmp/ran"}, "user": 54321}
    hooked, _ = look(**options)
    line = f'eval "$(torchkiln env)"; test ! -e /tmp/ran; TORCHKILN=off {SHOW}'
    exported = json.loads(shell(line, **options).stdout)
    names = set(hooked) - {"HOSTNAME", "TORCHKILN_STATE", "_", "TORCH_EXTENSIONS_DIR"}
    # Each job builds its extensions in a folder of its own.
    folders = (each["TORCH_EXTENSIONS_DIR"].rpartition("/")[0] for each in (hooked, exported))
    assert len(set(folders)) == 1
    assert {name: exported[name] for name in names} == {name: hooked[name] for name in names}


def test_docker_exec(oci, image):
    name = f"startup-test-{uuid.uuid4().hex[:8]}"
    run = [oci.program, "run", "-d", f"--name={name}", "--network=none", *oci.host_flags()]
    subprocess.run([*run, "--env=CC=/opt/site/gcc", image, "sleep", "60"], check=True)
    try:
        shown = subprocess.check_output([oci.program, "exec", name, "python", "-c", LOOK])
    finally:
        oci.remove(name)
    assert json.loads(shown)["CC"] == "/usr/bin/gcc"


def ways_into_apptainer():
    """CI tries each verb and each flag, and the full tests try every pair."""
    in_ci = {"--no-eval": "run", "--cleanenv": "exec", "--containall": "exec", "--no-home": "shell"}
    for flag in in_ci:
        for verb in ("run", "exec", "shell"):
            marks = () if verb == in_ci[flag] else pytest.mark.full(part="apptainer")
            yield pytest.param(verb, flag, marks=marks)


@pytest.mark.parametrize(("verb", "flag"), list(ways_into_apptainer()))
def test_every_way_into_apptainer(sif, verb, flag):
    host = ["env", "CC=/opt/site/gcc", "PYTHONHOME=/opt/site/python"]
    start = [*host, engines.find_apptainer().program, "-q", verb, "--userns", flag, sif]
    command = [] if verb == "shell" else ["python", "-c", LOOK]
    if verb == "run":  # its run script evaluates the arguments once more
        start.insert(-1, "--no-eval")
    done = subprocess.run([*start, *command], input=SHOW, capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, done.stderr
    env = json.loads(done.stdout)
    assert env.get("CC", "/usr/bin/gcc") == "/usr/bin/gcc"
    assert not env["TRITON_CACHE_DIR"].startswith("/cache/")


def test_a_venv_gets_the_repairs_and_keeps_its_own_installs(shell):
    line = """
        python -m venv --without-pip --system-site-packages /tmp/v; . /tmp/v/bin/activate
        mkdir /tmp/v/lib/python3.12/site-packages/triton; cd /tmp
        echo 'print("own")' > /tmp/v/lib/python3.12/site-packages/triton/__init__.py
        python -c 'import triton, os; print(os.environ["CC"])'
    """
    outcome = shell(line, env=BAD)
    assert outcome.stdout.split() == ["own", "/usr/bin/gcc"]
    untested, repaired = outcome.stderr.splitlines()
    assert "not tested on this triton. " in untested
    assert "CC=/opt/site/gcc" in repaired


def test_torchrun_prints_a_line_once_and_its_ranks_share_the_cpus(shell):
    outcome = shell(
        f"nproc; torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --no-python {SHOW}", env=BAD
    )
    cpus, first = outcome.stdout.split("\n", 1)
    rank, _ = json.JSONDecoder().raw_decode(first)
    assert int(rank["TORCHINDUCTOR_COMPILE_THREADS"]) <= max(2, int(cpus) // 2)
    assert outcome.stderr.count("torchkiln: ") == 1


def test_a_thread_that_imports_at_the_same_time_does_not_hang(shell):
    code = (
        "import threading; t = threading.Thread(target=lambda: [__import__(name) for name in "
        "('tempfile', 'subprocess', 'ctypes', 'json')]); t.start(); import triton; t.join()"
    )
    shell(f'for _ in 1 2 3; do timeout 30 python -c "{code}"; done')


def test_tritons_cache_follows_the_users_inductor_folder(look):
    env, said = look(env={"TORCHINDUCTOR_CACHE_DIR": "/tmp/mine"})
    assert (env["TRITON_CACHE_DIR"], said) == ("/tmp/mine/triton", [])


def test_an_earlier_library_does_not_use_up_the_repairs(shell):
    code = f"import os, sys; sys.meta_path[0].prepare('matplotlib'); os.environ['CC'] = ''; {LOOK}"
    assert json.loads(shell(f'python -c "{code}"').stdout)["CC"] == "/usr/bin/gcc"


@pytest.mark.full(part="hosts")
def test_a_working_triton_of_the_users_stays_and_gets_the_ptxas_that_avoids_a_miscompile(shell):
    line = f"""
        eval "$(torchkiln env)"; mkdir /tmp/own; cp -rs {SITE}/triton /tmp/own
        export PYTHONPATH=/tmp/own
        python -c 'import triton, os; print(triton.__path__[0], os.getenv("TRITON_PTXAS_PATH"))'
    """
    outcome = shell(line)
    assert outcome.stdout.split() == ["/tmp/own/triton", "/opt/torchkiln/ptxas/bin/ptxas"]
    assert "certificate does not cover" in outcome.stderr


def test_workers_import_what_their_parent_put_on_sys_path(shell):
    line = """
        mkdir -p /tmp/own/triton; echo 'print("own")' > /tmp/own/triton/__init__.py
        python - <<'END'
import os, subprocess, sys
sys.path.insert(0, "/tmp/own")
import triton
env = os.environ | {"PYTHONPATH": ":".join(sys.path)}
subprocess.run([sys.executable, "-c", "import triton"], env=env)
END
    """
    assert shell(line).stdout.split() == ["own", "own"]


def test_a_fault_of_the_hook_is_one_warning(shell):
    outcome = shell("echo damaged > /opt/torchkiln/stack.json; python -c 'import triton; print(1)'")
    assert outcome.stdout == "1\n"
    assert len(outcome.stderr.splitlines()) == 1
    assert "a start-up repair failed" in outcome.stderr


def test_with_nowhere_to_write_one_message_names_the_flag(look):
    closed = dict.fromkeys(("/cache", "/dev/shm", "/tmp", "/var/tmp"), "ro")
    _, said = look(read_only=True, tmpfs=closed, user=54321)
    about_workers, about_the_cache = said
    assert "/dev/shm can't be written" in about_workers
    assert "-v torchkiln-cache:/cache" in about_the_cache


def test_models_and_tokens_in_a_read_only_home_stay_readable(shell, big_files):
    home = big_files / "home"
    for name in (
        "huggingface/token",
        "huggingface/hub/models--a/blobs/1",
        "torch/hub/checkpoints/r.pth",
    ):
        (home / ".cache" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / ".cache" / name).write_text("kept ")
    line = """
        eval "$(torchkiln env)"
        touch $HF_HUB_CACHE/models--a/blobs/2 $TORCH_HOME/hub/checkpoints/new.pth
        cat ${HF_HOME:-$HOME/.cache/huggingface}/token $HF_HUB_CACHE/models--a/blobs/1
        cat $TORCH_HOME/hub/checkpoints/r.pth
        echo $HOME
    """
    assert shell(line, home="/h", binds=[Bind(home, "/h")]).stdout == "kept kept kept /h\n"


def test_a_working_package_in_the_user_site_stays(shell):
    line = f"""
        mkdir -p ~/.local/lib/python3.12/site-packages; cp -r {SITE}/typing_extensions* $_
        python -c 'import typing_extensions as t; print(t.__file__)'
    """
    outcome = shell(line)
    assert ("/.local/" in outcome.stdout, outcome.stderr) == (True, "")


def test_another_pythons_standard_library_is_dropped(shell):
    line = """
        mkdir -p /tmp/py/encodings; touch /tmp/py/os.py
        echo 'raise SystemExit(3)' > /tmp/py/json.py
        PYTHONPATH=/tmp/py:/mine python -c 'import json, os; print(os.environ["PYTHONPATH"])'
    """
    assert shell(line).stdout == "/mine\n"


def test_users_get_private_folders_and_a_planted_one_is_not_used(look):
    env, said = look("mkdir -m 777 /cache/torchkiln-54321", user=54321)
    assert "/cache/torchkiln-54321 is not private" in said[-1]
    assert env["TRITON_CACHE_DIR"].startswith("/cache/torchkiln-54321.1/")


@pytest.mark.full(part="hosts")
def test_a_cache_copied_to_another_uid_still_hits(shell):
    job = "python -m torchkiln_core.certify.scenarios.jobs triton"
    shell(f"""
        {job}
        cp -a /cache/torchkiln-0 /cache/torchkiln-54321
        chown -R 54321 /cache/torchkiln-54321
        inodes() {{ find /cache/torchkiln-54321 -name '*.cubin' -printf '%i\\n' | grep .; }}
        before=$(inodes); HOME=/ setpriv --reuid=54321 {job}
        test "$before" = "$(inodes)"
    """)


def test_cache_commands_and_the_cap(shell):
    job = "python -m torchkiln_core.certify.scenarios.jobs triton > /dev/null"
    size = "torchkiln cache info --json"
    outcome = shell(f"""
        {job}; {size}; torchkiln cache verify
        find /cache -name '*.cubin' -exec truncate -s 99 {{}} +
        torchkiln cache verify || echo "status $?"
        torchkiln cache prune; torchkiln cache verify
        touch -d yesterday /cache/*/.next-prune
        TORCHKILN_CACHE_SIZE=1k {job}; {size}
    """)
    lines = outcome.stdout.splitlines()
    before, after = (sum(json.loads(lines[index])["sizes"].values()) for index in (0, -1))
    assert before > 1024 >= after
    assert "status 1" in lines


@pytest.mark.full(part="answers")
@pytest.mark.parametrize("test", ["concurrent 8", "kills 20"])
def test_one_cache_under_stress(shell, test):
    assert "all right" in shell(f"python /s/stress.py {test}", binds=SCRIPTS, timeout=3000).stdout
