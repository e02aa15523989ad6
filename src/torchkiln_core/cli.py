"""The `torchkiln` command inside an image."""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from . import __version__, anywhere, manifest
from .errors import CHECK_FAILED, run_command
from .verify import verify

if TYPE_CHECKING:
    from .bench.suite import Options


def _verify(args: argparse.Namespace) -> int:
    verdict = verify(args.image_env)
    if args.json:
        print(json.dumps(asdict(verdict)))
    else:
        print(f"{verdict.check.detail}\ncontent digest: {verdict.digest}")
    return 0 if verdict.identical else CHECK_FAILED


def _seal(args: argparse.Namespace) -> int:
    print(f"content digest: {manifest.seal(args.names).digest()}")
    return 0


def _options(args: argparse.Namespace) -> Options:
    from .bench.suite import Options

    files = tuple(os.path.abspath(name) for name in args.workload)
    return Options(args.quick, args.require_gpu, tuple(args.only), args.timeout, files)


def _bench(args: argparse.Namespace) -> int:
    from .bench.suite import run_suite
    from .certificate import render_checks

    report = run_suite(_options(args))
    print(json.dumps(asdict(report)) if args.json else render_checks(report))
    return 0 if report.passed() else CHECK_FAILED


def _certify(args: argparse.Namespace) -> int:
    from .certify import certify_here

    return 0 if certify_here(_options(args), args.out) else CHECK_FAILED


def _env(args: argparse.Namespace) -> int:
    from .startup.exports import shell_lines

    print("\n".join(shell_lines()))
    return 0


def _cache(args: argparse.Namespace) -> int:
    from .cache import commands

    if args.action == "info":
        return commands.info(args.json)
    if args.action in ("save", "restore"):
        return (commands.save if args.action == "save" else commands.restore)(args.folder)
    return commands.verify() if args.action == "verify" else commands.prune(args.size)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torchkiln", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    anywhere.add_commands(commands)

    suite = argparse.ArgumentParser(add_help=False)
    suite.add_argument("--quick", action="store_true", help="the toolchain and two workloads")
    suite.add_argument("--require-gpu", action="store_true", help="fail if no GPU is visible")
    suite.add_argument("--only", action="append", default=[], metavar="ID", help="just this check")
    suite.add_argument("--workload", action="append", default=[], metavar="FILE", help="add yours")
    suite.add_argument("--timeout", type=float, metavar="SECONDS", help="each check's time limit")

    bench = commands.add_parser("bench", parents=[suite], help="run the toolchain and the models")
    bench.add_argument("--json", action="store_true")
    bench.set_defaults(run=_bench)

    certify = commands.add_parser("certify", parents=[suite], help="certify this node, offline")
    certify.add_argument("--out", type=Path, default="dist", metavar="DIR", help="default: dist")
    certify.set_defaults(run=_certify)

    check = commands.add_parser("verify", help="check the files against the manifest")
    check.add_argument("--image-env", type=json.loads, help=argparse.SUPPRESS)
    check.add_argument("--json", action="store_true")
    check.set_defaults(run=_verify)

    env = commands.add_parser("env", help='print the repaired settings: eval "$(torchkiln env)"')
    env.set_defaults(run=_env)

    cache = commands.add_parser("cache", help="manage this user's compiled code")
    cache.set_defaults(run=_cache)
    actions = cache.add_subparsers(dest="action", required=True)
    actions.add_parser("info", help="where it is, and how large").add_argument(
        "--json", action="store_true"
    )
    actions.add_parser("verify", help="list damaged files")
    prune = actions.add_parser("prune", help="remove damaged files, and the least recently used")
    prune.add_argument("--size", help="what to keep, such as 2G; 0 empties it (default: the cap)")

    for name, summary in (
        ("save", "pack what is new as a snapshot"),
        ("restore", "unpack snapshots"),
    ):
        action = actions.add_parser(name, help=summary)
        action.add_argument("folder", nargs="?", metavar="DIR", help="default: TORCHKILN_CACHE")

    seal = commands.add_parser("seal", help="write the manifest: the last step of a Dockerfile")
    seal.add_argument("names", nargs="*", metavar="NAME", help="a variable that your ENV adds")
    seal.set_defaults(run=_seal)
    return parser


def main() -> NoReturn:
    args = _parser().parse_args()
    run_command(lambda: int(args.run(args)))
