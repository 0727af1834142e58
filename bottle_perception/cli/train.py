"""Train a detector on a YOLO dataset."""

from __future__ import annotations

import argparse
from pathlib import Path

from bottle_perception.cli.options import add_out, next_step
from bottle_perception.errors import InputError

COMMON = ("epochs", "imgsz", "batch", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("dataset", nargs="?", type=Path, help="a data.yaml, or its folder")
    source.add_argument("--resume", type=Path, metavar="DIR", help="go on with the stopped run in this folder")
    add_out(parser)
    parser.add_argument("--model", help="weights (default: yolo11n.pt, downloaded), or a .yaml to start from scratch")
    for name in COMMON:
        parser.add_argument(f"--{name}", type=int, metavar="N")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="any other Ultralytics setting; repeatable"
    )


def run(args: argparse.Namespace) -> int:
    import yaml

    from bottle_perception.training.train import DEFAULT_MODEL, resume, train

    settings = {name: getattr(args, name) for name in COMMON if getattr(args, name) is not None}
    for setting in args.set:
        try:
            key, value = setting.split("=", 1)
            settings[key] = yaml.safe_load(value)
        except (ValueError, yaml.YAMLError) as error:
            raise InputError(f"--set {setting}: write it as KEY=VALUE, such as lr0=0.005.") from error
    if args.resume and (settings or args.model or args.out):
        raise InputError("--resume keeps the run's own folder, model and settings. Leave the other options out.")
    best = resume(args.resume) if args.resume else train(args.dataset, args.out, args.model or DEFAULT_MODEL, settings)
    print(f"Model: {best}\n{next_step('export', best)}")
    return 0
