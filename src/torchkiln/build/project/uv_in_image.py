"""Run uv in a stack's image, for packages whose setup.py needs torch or nvcc."""

import os
from collections.abc import Mapping
from pathlib import Path

from torchkiln.build.image import build_image
from torchkiln.build.project.image import env_for_extensions
from torchkiln.container import host_settings
from torchkiln.engines import Bind, Launch, Oci
from torchkiln.engines.launch import Attached, container_name
from torchkiln.matrix import Variant
from torchkiln.matrix.project.files import Project
from torchkiln.matrix.project.resolve import DOING, Runner
from torchkiln.util import network, process
from torchkiln_core.image import layout
from torchkiln_core.util.files import real
from torchkiln_core.util.process import Command


def runner_in(
    engine: Oci, project: Project, base: str | None, variant: Variant, shown: Path
) -> Runner:
    build_image(engine, variant, base=base)
    building = {"TORCHKILN": "off", **env_for_extensions(variant)}
    building |= {"TORCHKILN_BUILDING": "1", "UV_BUILD_CONSTRAINT": layout.BUILD_CONSTRAINTS}

    def run(arguments: Command, env: Mapping[str, str], scratch: Path) -> None:
        binds, settings = host_settings.for_downloads()
        folders = dict.fromkeys([scratch, shown, project.workspace, *project.neighbours()])
        binds += [Bind(folder, str(folder), writable=True) for folder in folders]
        listed = {real(file.path) for each in project.requirements for file in each.files()}
        outside = [path for path in listed if not any(map(path.is_relative_to, folders))]
        binds += [Bind(path, str(path)) for path in outside]
        if logins := network.netrc():
            binds.append(Bind(logins, f"{scratch}/.netrc"))
        # By name, so that no login is on the command line. uv reads the project's ${VARIABLES} too.
        passed = network.download_env() | dict(env)
        named = [
            n
            for n in os.environ
            if n.startswith("UV_INDEX") or f"${{{n}}}" in "".join(project.texts)
        ]
        # An empty file hides the image's own constraints, which would hold uv to its torch's label.
        (no_settings := scratch / "uv.toml").touch()
        binds.append(Bind(no_settings, "/etc/uv/uv.toml"))
        launch = Launch(
            variant.tag,
            ["uv", "--no-python-downloads", "--color=never", *map(str, arguments)],
            env=building | settings,
            binds=binds,
            home=str(scratch),
            attached=Attached(str(project.root), passed_on=[*passed, *named]),
        )
        invocation = engine.invocation(launch, container_name())
        process.run(invocation.argv, DOING, env=invocation.environment() | passed)

    return run
