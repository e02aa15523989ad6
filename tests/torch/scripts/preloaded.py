"""A Python that has already imported torch, which saves two seconds at each start.

    preloaded.py serve SOCKET        imports torch, prints a line, and then forks for each request
    preloaded.py run SOCKET WORD...  does what `python WORD...` does, in such a fork

The fork gets the caller's variables, working folder and standard streams. Variables that act as a
process starts or imports torch, such as PYTHONPATH and LD_LIBRARY_PATH, come too late for it.
"""

import json
import os
import socket
import sys


def ask(path, words):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        socket.send_fds(connection, [b"\n"], [0, 1, 2])
        connection.sendall(json.dumps([words, dict(os.environ), os.getcwd()]).encode() + b"\n")
        status = connection.recv(1)
    sys.exit(status[0] if status else "the preloaded Python crashed")


def run_as_python(words):
    """Returns the exit status."""
    import runpy
    import traceback

    try:
        if words[0] == "-c":
            sys.argv = ["-c", *words[2:]]
            exec(words[1], {"__name__": "__main__"})
        elif words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ending:
        return 1 if ending.code else 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def serve(path):
    # These are not at the top, where each `run` would pay for them.
    import socketserver
    import tempfile

    import sympy  # noqa: F401
    import torch  # noqa: F401

    class Request(socketserver.StreamRequestHandler):
        def handle(self):
            _, streams, _, _ = socket.recv_fds(self.request, 1, 3)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            words, env, folder = json.loads(self.rfile.readline())
            os.environ.clear()
            os.environ.update(env)
            os.chdir(folder)
            tempfile.tempdir = None  # so that it follows the caller's TMPDIR
            status = run_as_python(words)
            sys.stdout.flush()
            sys.stderr.flush()
            self.wfile.write(bytes([status]))

    with socketserver.ForkingUnixStreamServer(path, Request) as server:
        print("ready", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    verb, path, *words = sys.argv[1:]
    if verb == "serve":
        serve(path)
    else:
        ask(path, words)
