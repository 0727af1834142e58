"""The `bottle-perception` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from bottle_perception.cli import (
    audit,
    benchmark,
    diff,
    doctor,
    evaluate,
    export,
    fix,
    latency,
    merge,
    predict,
    relabel,
    replay,
    sample,
    split,
    train,
)
from bottle_perception.errors import CheckError, InputError
from bottle_perception.files import refuse_used

# A verb imports its work inside `run`, so that --help answers at once.
DATA_VERBS = (sample, audit, fix, merge, split, diff, relabel)
MODEL_VERBS = (train, benchmark, export, latency, predict, evaluate)
VERBS = {verb.__name__.rpartition(".")[2]: verb for verb in (replay, *DATA_VERBS, *MODEL_VERBS, doctor)}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bottle-perception", description="Find bottles in a robot's recordings.")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for name, verb in VERBS.items():
        verb.add_arguments(verbs.add_parser(name, help=verb.__doc__, description=verb.__doc__))
    args = parser.parse_args(argv)
    try:
        refuse_used(getattr(args, "out", None))
        return int(VERBS[args.verb].run(args))
    except BrokenPipeError:  # Such as `| head`. The files are written by then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, CheckError) else 2
    except ModuleNotFoundError as error:
        print(f'error: {error.name} is not installed. In the checkout, run: pip install ".[train]"', file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
