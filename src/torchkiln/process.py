"""Running other programs, and saying why they failed."""

import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from torchkiln_core.errors import KilnError

Command = Sequence[str | Path]

# The first pattern that a failed program's output matches gives the cause and the next step.
_CAUSES = (
    (
        r"no space left on device|enough free space|disk quota exceeded",
        "the disk is full",
        "Free some space (a build needs 15 GB; see `docker system df`), and try again.",
    ),
    (
        r"hash mismatch|hash sum mismatch|checksum mismatch"
        r"|(sha256|checksum).* doesn.t match|incorrect (download|checksum)",
        "a download does not have the hash that the lock records",
        "Check your mirror. If the package really changed, run `torchkiln lock --upgrade`.",
    ),
    (
        r"no solution found|cannot solve|conflicting dependencies",
        "the requirements conflict",
        "Change the requirement named above. torch, Triton and CUDA stay as the variant has them.",
    ),
    (
        r"certificate verif|unknown ?issuer|unknown authority|invalid peer certificate",
        "a download failed: the server's certificate is not trusted",
        "Set SSL_CERT_FILE to your site's CA bundle, and try again.",
    ),
    (
        r"failed to (fetch|download)|could not (resolve|connect)|failure resolving|dns error"
        r"|download error|no such host|error sending request|connection (refused|reset)"
        r"|timed out|i/o timeout",
        "a download failed",
        "Check the network, the proxy (https_proxy) and your mirrors, and try again.",
    ),
)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "***@", text)


def failure(doing: str, output: str) -> KilnError:
    tail = "\n".join(f"  | {line}" for line in output.strip().splitlines()[-15:])
    tail = without_credentials(tail)
    for pattern, cause, fix in _CAUSES:
        if re.search(pattern, output, re.IGNORECASE):
            return KilnError(f"{doing} failed: {cause}\n{tail}", fix)
    return KilnError(f"{doing} failed\n{tail}", "Mend what those lines name, and try again.")


def stop(process: "subprocess.Popen[str] | subprocess.Popen[bytes]") -> None:
    """End a child, giving it time to clean up after itself."""
    if process.poll() is None:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def run(
    command: Command,
    doing: str,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_line: Callable[[str], None] = lambda _: None,
) -> str:
    """Run to the end, and return stdout and stderr together. Failure raises a KilnError."""
    lines = []
    with subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                lines.append(line)
                on_line(line.rstrip())
            process.wait()
        finally:
            stop(process)
    if process.returncode:
        raise failure(doing, "".join(lines))
    return "".join(lines)


def ask(*command: str | Path) -> str | None:
    """A short question to a program: its stdout, or None if it is missing or fails."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()
