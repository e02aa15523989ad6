"""In the image: `concurrent N` cold jobs on one cache, or `kills N`, each before a clean job."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = [sys.executable, str(Path(__file__).with_name("train.py"))]


def start(cache):
    env = os.environ | {"TORCHKILN_CACHE": cache}
    return subprocess.Popen(JOB, env=env, stdout=subprocess.PIPE, start_new_session=True)


def finish(job):
    assert job.communicate(timeout=900)[0] == b"right\n"


mode, count = sys.argv[1], int(sys.argv[2])
cache = tempfile.mkdtemp()
if mode == "concurrent":
    for job in [start(cache) for _ in range(count)]:
        finish(job)
else:
    started = time.monotonic()
    finish(start(cache))
    seconds = time.monotonic() - started
    moments = random.Random(int(sys.argv[3]) if sys.argv[3:] else 0)
    killed = 0
    while killed < count:
        shutil.rmtree(cache)
        job = start(cache)
        time.sleep(moments.uniform(0.1, 0.95) * seconds)
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()
            killed += 1
            finish(start(cache))
shutil.rmtree(cache)
print(f"{mode} {count}: all right")
