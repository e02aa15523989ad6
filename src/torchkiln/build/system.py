"""The lock of the image's Debian system. apt solves it, in a container of that release."""

import tempfile
from pathlib import Path

from torchkiln.build.base import ensure_base
from torchkiln.engines import Bind, Launch, Oci
from torchkiln.engines.launch import Attached, container_name
from torchkiln.matrix import Variant
from torchkiln.util import network, paths, process
from torchkiln_core.util.errors import say


def solve(engine: Oci, variant: Variant) -> str:
    """`NAME=VERSION sha256:HASH` for each package, as the mirror has them now."""
    stack = variant.stack
    base = ensure_base(engine, stack.debian, None)
    say(f"solving the packages of Debian {stack.debian}")
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        secrets = network.write_secrets(Path(folder), stack.debian, "", None)
        scripts = ("scripts/debian", "scripts/use-host-network.sh", "debian-packages.txt")
        binds = [Bind(paths.IMAGES / each, f"/tmp/build/{Path(each).name}") for each in scripts]
        binds += [Bind(path, f"/run/secrets/{name}") for name, path in secrets.items()]
        script = "bash /tmp/build/debian/fetch.sh /tmp/debs && cp /tmp/debs/system.lock /out"
        launch = Launch(
            base,
            ["sh", "-c", f"exec < /dev/null && {script}"],
            env={"GCC": stack.gcc, "DEBIAN_ARCH": variant.platform.architecture},
            binds=[*binds, Bind(Path(folder), "/out", writable=True)],
            attached=Attached("/"),
        )
        invocation = engine.invocation(launch, container_name())
        process.run(invocation.argv, "solving Debian's packages", env=invocation.environment())
        return Path(folder, "system.lock").read_text()
