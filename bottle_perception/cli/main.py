"""The `bottle-perception` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from bottle_perception.cli import audit, export, fix, merge, replay, split, train
from bottle_perception.errors import InputError

# A verb imports its work inside `run`, so that --help answers at once.
VERBS = {verb.__name__.rpartition(".")[2]: verb for verb in (replay, audit, fix, merge, split, train, export)}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bottle-perception", description="Find bottles in a robot's recordings.")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for name, verb in VERBS.items():
        verb.add_arguments(verbs.add_parser(name, help=verb.__doc__, description=verb.__doc__))
    args = parser.parse_args(argv)
    try:
        return int(VERBS[args.verb].run(args))
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
