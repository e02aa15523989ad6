"""Time `docker pull` of some images into an empty engine. As root: pull.py REFERENCE...

Each is pulled by a Docker daemon of its own. References joined by `+` go into the same one.
"""

import os
import subprocess
import sys
import tempfile
import time

from torchkiln_core.util.process import started

NO_NETWORK = ("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")


def pull(references: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="pull-") as folder:
        host = f"--host=unix://{folder}/socket"
        places = [f"--{name}={folder}/{name}" for name in ("data-root", "exec-root", "pidfile")]
        with started(["dockerd", host, *places, *NO_NETWORK], grace=20, stderr=subprocess.DEVNULL):
            while subprocess.run(["docker", host, "version"], capture_output=True).returncode:
                time.sleep(0.5)
            for reference in references:
                os.sync()
                began = time.monotonic()
                said = subprocess.check_output(["docker", host, "pull", reference], text=True)
                seconds, layers = time.monotonic() - began, said.count("Pull complete")
                print(f"{reference}: {seconds:.1f} s, {layers} layer(s) downloaded", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        pull(argument.split("+"))
