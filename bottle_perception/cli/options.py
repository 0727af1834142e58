"""Options that several verbs have."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: a new one in runs/)")


def add_dataset(parser: argparse.ArgumentParser, name: str = "dataset", **options: Any) -> None:
    text = "YOLO, COCO, Pascal VOC or Label Studio: a folder, data.yaml or JSON file"
    parser.add_argument(name, type=Path, help=text, **options)


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("yolo", "coco"), default="yolo", help="of the result (default: yolo)")


def next_step(*words: object) -> str:
    return f"Next: bottle-perception {shlex.join(map(str, words))}"


def add_map(parser: argparse.ArgumentParser) -> None:
    text = "rename a class, or with OLD= drop its boxes; repeatable"
    parser.add_argument("--map", type=_renaming, action="append", default=[], metavar="OLD=NEW", help=text)


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as OLD=NEW, such as PET=bottle")
    return old, new
