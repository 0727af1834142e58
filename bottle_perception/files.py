"""File handling that every verb shares."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any

from bottle_perception.errors import InputError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
FRAME_NAME = re.compile(r"frame_([0-9]+)(_[a-z]+\.rf\.\w+)?", re.IGNORECASE)  # The tail is Roboflow's.
MAX_TEXT_BYTES = 512 << 20


def shipped(folder: str, name: str) -> Path:
    """A file of `models/` or `config/`, in a checkout or in the install prefix's `share`."""
    package = Path(__file__).resolve().parent
    homes = [package.parent, *(prefix / "share" / package.name for prefix in package.parents)]
    for home in homes:
        if (path := home / folder / name).is_file():
            return path
    raise InputError(f"{folder}/{name}: not found in this installation. Install the package again.")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bottle_perception"


def output_folder(wanted: str | Path | None, verb: str) -> Path:
    """Make the folder for a verb's results: `wanted`, which must be new or empty, or a new one in `runs/`."""
    folder = Path(wanted or f"runs/{verb}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}").expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made ({error.strerror}). Choose another output folder.") from error
    if any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty, and results are never overwritten. Choose another output folder.")
    return folder


def visible_files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Files in the order that people count (`2` before `10`), without hidden ones such as macOS's `._*`."""
    depth = len(folder.parts)
    files = [path for path in folder.glob(pattern) if not any(part[0] == "." for part in path.parts[depth:])]
    return sorted((path for path in files if not path.is_dir()), key=_counting_order)


def image_files(folder: Path, pattern: str = "**/*") -> list[Path]:
    return [path for path in visible_files(folder, pattern) if path.suffix.lower() in IMAGE_SUFFIXES]


def frame_number(path: Path) -> int | None:
    """123 for a file called `frame_000123`."""
    found = FRAME_NAME.fullmatch(path.stem)
    return int(found[1]) if found else None


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def write_whole(path: Path, text: str) -> None:
    """Replace a file in one step, so that a kill never leaves half of it."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _counting_order(path: Path) -> tuple[list[int | str], Path]:
    parts = re.split(r"([0-9]+)", str(path).lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path
