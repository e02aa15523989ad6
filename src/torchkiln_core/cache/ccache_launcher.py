"""Compile one source through ccache. ninja runs this in place of the compiler.

Usage: ccache_launcher.py CCACHE LIVE NAME COMPILER ARGUMENT... The objects are kept in the live
cache's ccache/NAME. ccache finds them by the preprocessed source, which shows every header as the
compiler sees it. This imports nothing of torchkiln's.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
import urllib.parse

# What such a flag stands for can't be seen in the command.
_UNSEEN = re.compile(r"(-arch|--gpu-architecture)[= ]native|--options-file|(^| )-optf")
# ccache knows these flags of nvcc only by their short names.
_SHORT_FLAGS = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


def words(ccache: str, live: str, name: str) -> list[str]:
    """What to put before a compiler."""
    return [sys.executable, "-IS", __file__, ccache, live, name]


def _settings(live: str, name: str) -> dict[str, str]:
    folders = [f"{live}/ccache/{name}"]
    # A job that shares gets a copy in its own folder. That is not among the arguments, since
    # ninja builds everything again when a command changes.
    if os.environ.get("TORCHKILN_SHARE_TO") and (job := os.environ.get("TORCHKILN_JOB")):
        folders.append(f"{live}/jobs/{job}/ccache/{name}")
    storage = [f"file://{urllib.parse.quote(folder)}|layout=flat" for folder in folders]
    return {
        "CCACHE_REMOTE_STORAGE": " ".join(storage),
        "CCACHE_BASEDIR": os.path.realpath(live),  # where a build's folder lies must not count
        "CCACHE_DIR": f"{os.getcwd()}/.ccache",
        "CCACHE_TEMPDIR": f"{os.getcwd()}/.ccache",
        "CCACHE_CONFIGPATH": os.devnull,  # the user's own settings may be less careful
        "CCACHE_REMOTE_ONLY": "1",
        "CCACHE_NODIRECT": "1",  # its direct mode misses a new header that hides an old one
        "CCACHE_NOCOMPRESS": "1",  # so that a snapshot's search for secrets sees the content
        "CCACHE_COMPILERCHECK": "%compiler% --version",
        "CCACHE_NOHASHDIR": "1",
    }


def _digest_of_nvccs_inputs(command: list[str], listing: str) -> str | None:
    """nvcc preprocesses once for the host and once for each GPU, and shows ccache only one."""
    arguments = command[:]
    for flag in ("-o", "-MF"):
        if flag in arguments:
            del arguments[arguments.index(flag) : arguments.index(flag) + 2]
    arguments = [each for each in arguments if each not in ("-c", "-MD", "-MMD")]
    if subprocess.run([*arguments, "-M", "-o", listing], capture_output=True).returncode:
        return None
    digest = hashlib.sha256()
    for name in sorted(name for name in os.environ if re.match("NVCC_|CUDAHOSTCXX|PTXAS_", name)):
        digest.update(os.fsencode(f"{name}={os.environ[name]}\n"))
    skipped = os.environ.get("TORCHKILN_SKIP", "").replace(" ", "").split(",")
    digest.update(b"the toolkit's ptxas" if "ptxas" in skipped else b"a sound ptxas")
    with open(listing, errors="surrogateescape") as file:
        words = re.findall(r"(?:\\ |[^\s\\])+", file.read().partition(" : ")[2])
    for word in words:
        with open(word.replace("\\ ", " "), "rb") as file:
            digest.update(hashlib.sha256(file.read()).digest())
    return digest.hexdigest()


def main(ccache: str, live: str, name: str, *arguments: str) -> None:
    command = [_SHORT_FLAGS.get(each, each) for each in arguments]
    env = {key: value for key, value in os.environ.items() if not key.startswith("CCACHE_")}
    env |= (ours := _settings(live, name))
    if any(each.endswith((".cu", ".cuh")) for each in command):
        flags = " ".join([*command, *(v for n, v in env.items() if n.startswith("NVCC_"))])
        try:
            os.makedirs(scratch := ours["CCACHE_DIR"], exist_ok=True)
            digest = _digest_of_nvccs_inputs(command, f"{scratch}/{os.getpid()}.d")
        except OSError:
            digest = None
        if digest is None or _UNSEEN.search(flags):
            os.execvp(command[0], command)
        env |= {"CCACHE_NAMESPACE": digest}
    # ccache would make this a bare name, which a compiler could take for a flag.
    command = [re.sub(f"^{re.escape(os.getcwd())}/", "./", each) for each in command]
    os.execve(ccache, [ccache, *command], env)


if __name__ == "__main__":
    main(*sys.argv[1:])
