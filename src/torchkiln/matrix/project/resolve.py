"""From a project's files to its packages, by uv."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from torchkiln.matrix.project.files import Project, read_toml, table
from torchkiln.matrix.project.packages import Package, newest_patch, platform_for_uv, read_packages
from torchkiln.matrix.project.servers import Servers
from torchkiln.util import network, uv
from torchkiln.util.platforms import Platform
from torchkiln.util.process import ProgramFailed
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.process import Command

# Runs uv in the project's folder. It takes the arguments, the variables, and a scratch folder.
Runner = Callable[[Command, Mapping[str, str], Path], object]
DOING = "resolving the project's packages"
_ORIGIN = re.compile(r"^([\w.-]+)==.*\n\s+# from (\S+)", re.MULTILINE)


@dataclass
class Resolver:
    project: Project
    platform: Platform
    prefer: str = ""  # pins that stay wherever they still fit
    runner: Runner | None = None  # by default, this machine's uv
    # With this set, only plain requirements count, less these. See `without_builds`.
    unbuildable: set[str] | None = None

    def _run(self, arguments: Command, scratch: Path) -> None:
        further = " ".join(network.further_wheel_indexes())
        env = {"UV_EXTRA_INDEX_URL": further} if further else {}
        if self.project.names_default_index:  # uv would put the host's mirror first, unlike pip
            env |= {"UV_DEFAULT_INDEX": "", "UV_INDEX_URL": ""}
        if self.runner:
            self.runner(arguments, env, scratch)
        else:
            # A package that needs torch to tell its metadata is to fail here at once, and not
            # after gigabytes of downloads. It is then read in the image.
            (no_torch := scratch / "no-torch.txt").write_text("torch==0")
            env["UV_BUILD_CONSTRAINT"] = str(no_torch)
            uv.run(arguments, DOING, env, self.project.root)

    @cached_property
    def _lock(self) -> tuple[dict[str, Any], Path]:
        """As a pylock, and the folder that its paths start from."""
        project, options = self.project, self.project.options
        if project.lock and project.lock.name != "uv.lock":
            return read_toml(project.lock), project.root
        with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
            arguments = ["export", "--frozen", "--quiet", "--output-file", f"{folder}/pylock.toml"]
            if "default-groups" not in project.uv_settings:
                arguments.append("--no-default-groups")
            if "project" not in project.pyproject:
                arguments.append("--all-packages")
            arguments += [f"--extra={name}" for name in options.extras]
            arguments += [f"--group={name}" for name in options.groups]
            uv.run(arguments, "reading uv.lock", cwd=project.root)
            return read_toml(Path(folder, "pylock.toml")), Path(folder)

    def locked(self, python: str) -> list[Package]:
        project, (pylock, folder) = self.project, self._lock
        try:
            packages = list(
                read_packages(
                    pylock,
                    python,
                    self.platform,
                    folder=folder,
                    root=project.root,
                    extras=project.options.extras,
                    groups=project.options.groups,
                )
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise KilnError(f"{project.lock} is damaged: {error!r}", "Write it again.") from None
        names = {canonicalize_name(entry["name"]) for entry in pylock.get("packages", [])}
        overrides = project.uv_settings.get("override-dependencies", [])
        overridden = {canonicalize_name(re.split(r"[^\w.-]", str(each))[0]) for each in overrides}
        for line, wanted in project.plain_requirements().items():
            name = canonicalize_name(wanted.name)
            versions = [each.version for each in packages if each.name == name and each.version]
            is_missing = name not in names and not wanted.marker
            is_own = name == canonicalize_name(table(project.pyproject, "project", "name") or "")
            differs = not wanted.marker and not all(v in wanted.specifier for v in versions)
            is_binding = line.path.name == "pyproject.toml" and not (is_own or name in overridden)
            if is_binding and (is_missing or differs):
                fix = "Run `uv lock`." if folder != project.root else "Write the lock again."
                raise KilnError(f"{project.lock} does not satisfy `{line.text}`", fix)
        if project.is_package and not any(each.path == "." for each in packages):
            own = table(project.pyproject, "project", "name") or project.root.name
            packages.append(Package(name=canonicalize_name(own), path=".", editable=True))
        return packages

    def _sources_without_builds(self, scratch: Path, unbuildable: set[str]) -> list[str | Path]:
        """pyproject.toml stays, if uv can read it without a build, for the sake of its sources."""
        project = self.project
        lines = [line.text for line in project.plain_requirements()]
        lines += [line.text for line in project.statements() if re.match("-[if-]", line.text)]
        own, excluded = scratch / "own.txt", scratch / "excluded.txt"
        own.write_text("\n".join(line for line in lines if not line.startswith("--editable")))
        excluded.write_text("\n".join(unbuildable))
        sources: list[str | Path] = [own, "--excludes", excluded]
        dynamic = table(project.pyproject, "project", "dynamic")
        is_static = "dependencies" not in dynamic and "optional-dependencies" not in dynamic
        if "project" in project.pyproject and is_static and not project.lock:
            sources += ["pyproject.toml", *(f"--extra={name}" for name in project.options.extras)]
            sources += [f"--group={name}" for name in project.groups]
        return sources

    def _sources(self, scratch: Path) -> list[str | Path]:
        """uv's arguments for the project's own files."""
        if self.unbuildable is not None:
            return self._sources_without_builds(scratch, self.unbuildable)
        project, options = self.project, self.project.options
        own = scratch / "own.txt"
        sources: list[str | Path] = [file.path for file in project.requirements]
        if project.lock:
            return sources
        extras = f"[{','.join(options.extras)}]" if options.extras else ""
        folders = [project.root, *project.members] if project.is_package else project.members
        own.write_text("".join(f"-e {folder.as_uri()}{extras}\n" for folder in folders))
        if "project" in project.pyproject and not project.is_package:
            sources += ["pyproject.toml", *(f"--extra={name}" for name in options.extras)]
        return [*sources, own, *(f"--group={name}" for name in project.groups)]

    def _compile(self, python: str, constraints: Sequence[str], prefer: str) -> list[Package]:
        with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
            scratch = Path(folder)
            (torch := scratch / "torch.txt").write_text("" if self.project.lock else "torch")
            (limits := scratch / "limits.txt").write_text("\n".join(constraints))
            (pins := scratch / "pins.txt").write_text(f"{self.prefer}\n{prefer}")
            arguments: list[str | Path] = [
                *("pip", "compile", *self._sources(scratch), torch, "--constraints", limits),
                *("--python-version", newest_patch(python), "--quiet"),
                f"--python-platform={platform_for_uv(self.platform)}",
            ]
            if not self.project.is_whole:
                arguments.append("--no-config")
            if self.project.requirements:  # as pip reads such files: the best version of any index
                arguments.append("--index-strategy=unsafe-best-match")
            # Only the first format names each package's index, and only the second its files.
            marked = ["--emit-index-annotation", "--emit-find-links", "--no-annotate"]
            self._run([*arguments, *marked, "--output-file", pins], scratch)
            versions = uv.versions_in(listing := pins.read_text())
            limits.write_text("\n".join([*constraints, *map("==".join, versions.items())]))
            pylock = scratch / "pylock.toml"
            self._run([*arguments, "--generate-hashes", "--output-file", pylock], scratch)
            pages = re.findall(r"^--find-links (\S+)", listing, re.MULTILINE)
            indexes = {name: url for name, url in _ORIGIN.findall(listing) if url not in pages}
            root = self.project.root
            return list(
                read_packages(
                    read_toml(pylock),
                    python,
                    self.platform,
                    folder=scratch,
                    root=root,
                    indexes=indexes,
                )
            )

    def private_packages(
        self, python: str, constraints: Sequence[str] = (), prefer: str = ""
    ) -> list[Package]:
        """Addresses in the result may hold tokens."""
        found = {each.name: each for each in self.locked(python)} if self.project.lock else {}
        if not self.project.lock or self.project.requirements:
            fixed = [each.pin for each in found.values() if each.version and not each.git]
            added = self._compile(python, [*constraints, *fixed], prefer)
            found |= {each.name: each for each in added if each.name not in found}
        return list(found.values())

    def packages(
        self, python: str, constraints: Sequence[str] = (), prefer: str = ""
    ) -> list[Package]:
        """Addresses in the result are fit for a lock."""
        servers = Servers(self.project)
        return [each.public(servers) for each in self.private_packages(python, constraints, prefer)]

    def without_builds(self, failure: ProgramFailed) -> bool:
        """Leave out what can't be built here, since the rest may still show which torch is meant.

        Returns whether that changes anything.
        """
        if not (name := uv.unbuilt(failure)) or name in (self.unbuildable or ()):
            return False
        is_first = self.unbuildable is None
        named = {name} if re.fullmatch(r"[\w.-]+", name) else set()
        self.unbuildable = (self.unbuildable or set()) | named
        return is_first or bool(named)
