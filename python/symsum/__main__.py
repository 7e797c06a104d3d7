"""`python -m symsum`: build, info, compare and bench."""

import argparse
import os
import sys
from pathlib import Path

import torch

from . import __version__
from ._compare import script
from ._ops import LAYER
from .bench import CONTENDERS, SUITES


def _positive(text: str) -> int:
    if text in SUITES:
        raise argparse.ArgumentTypeError(f"name the suite first: bench {text} --threads N")
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _output(text: str) -> Path:
    """Checked now, so that a slip does not cost a whole run."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be written")
    return path


def _picture(text: str) -> Path:
    if not text.lower().endswith((".png", ".svg", ".pdf")):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png, .svg or .pdf")
    return _output(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m symsum")
    version = f"symsum {__version__}, on torch {torch.__version__}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build", help="compile the layer for this torch, and print its path")
    commands.add_parser("info", help="describe this machine, and warn of what would slow it")
    compare = commands.add_parser(
        "compare", help="run a program, and report what the switch would gain and change"
    )
    compare.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="OP",
        help="as in accelerate; may be repeated",
    )
    compare.add_argument("--exact", action="store_true", help="as in accelerate")
    compare.add_argument("--min-elements", type=int, metavar="N", help="as in accelerate")
    compare.add_argument(
        "-m", dest="is_module", action="store_true", help="the program is a module, as in python -m"
    )
    compare.add_argument("program", help="a Python file, or with -m a module")
    compare.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="passed to the program"
    ).required = False
    bench = commands.add_parser("bench", help="time the operators against their peers")
    bench.add_argument(
        "suite",
        nargs="?",
        choices=SUITES,
        help="default: all but layers, cores, programs, jobs and models",
    )
    bench.add_argument("--quick", action="store_true", help="fewer cases, and no torch.compile")
    bench.add_argument(
        "--threads",
        type=_positive,
        nargs="+",
        metavar="N",
        help="default: one, and all; jobs and models: all",
    )
    bench.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda: activation only"
    )
    bench.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="TEXT",
        help="only cases whose name has this text; may be repeated",
    )
    bench.add_argument(
        "--rounds",
        type=_positive,
        metavar="N",
        help="jobs and models: processes for each contender (default: 2)",
    )
    bench.add_argument(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        help="jobs and models: who runs, besides torch and symsum "
        "(default for jobs: thp, and tcmalloc or jemalloc; for models: onnxruntime)",
    )
    bench.add_argument(
        "--json", type=_output, metavar="FILE", help="save the results and the machine"
    )
    bench.add_argument("--csv", type=_output, metavar="FILE", help="save a row for each timing")
    bench.add_argument("--plot", type=_picture, metavar="FILE", help="draw the speed-ups")
    return parser


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    command = options.pop("command")
    if command == "build":
        # Importing the package has built it.
        print(LAYER)
        return
    if command == "compare":
        if not options["is_module"] and not Path(options["program"]).is_file():
            parser.error(f"{options['program']!r} is not a file. For a module, put -m before it")
        # The parser drops a `--` that follows the program, so the arguments are taken as typed.
        after = len(sys.argv) - len(options["arguments"])
        options["arguments"] = sys.argv[after - (sys.argv[after - 1] == "--") :]
        script.run(**options)
        return
    try:
        if command == "info":
            from .bench.machine import show

            show()
        else:
            from .bench.command import run

            run(**options)
    except ModuleNotFoundError as error:
        sys.exit(f"symsum {command} needs {error.name}: pip install 'symsum[bench]'")


if __name__ == "__main__":
    main()
