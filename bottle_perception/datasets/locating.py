"""Finds the files that a dataset names, though it may have been written on another machine."""

from __future__ import annotations

import filecmp
import os
import re
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from bottle_perception.datasets.dataset import split_named
from bottle_perception.files import image_files

# Label Studio puts it before a file's name, and a copy has its folders before that. A date is none.
UPLOAD_MARK = re.compile(r"(^|(?<=_)(?![0-9]{8}))(?!20[0-9]{2}[01][0-9][0-3][0-9])[0-9a-f]{8}(-|__)")
ROBOFLOW_TAIL = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))*\.rf\.\w+$", re.IGNORECASE)


def plain_stem(stem: str) -> str:
    """In lower case, and without the marks that labelling tools add."""
    return UPLOAD_MARK.sub("", ROBOFLOW_TAIL.sub("", stem)).casefold()


def locate(entry: str, home: Path, root: str = "") -> Path | None:
    """Find a path by its longest tail below `home`."""
    written = PureWindowsPath(root) / entry  # This type reads both kinds of slash.
    parts = [part for part in written.parts[bool(written.anchor) :] if part != ".."]
    tails = [home.joinpath(*parts[start:]) for start in range(len(parts))]
    # What is here outranks the literal path, which in a copied dataset still leads to the original.
    # A last part alone is too weak for that: every split's folder may be called `images`.
    guesses = [*tails[:-1], Path(os.path.normpath(home / written.as_posix())), *tails[-1:]]
    return next((guess for guess in guesses if os.path.exists(guess)), None)


class ImageIndex:
    """The images below a folder, for formats that give little more than a file's name."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, written: str, home: Path, split: str | None = None) -> Path:
        """The image that `written` means. If there is none, or several, a path that does not exist."""
        parts = written.replace("\\", "/").split("/")
        name = parts[-1].casefold()
        if os.path.isfile(beside := home / "/".join(parts)) and ".." not in parts:
            return beside
        guesses = self.by_name.get(name) or self.by_name.get(UPLOAD_MARK.sub("", name), [])
        if len(guesses) > 1:
            fits = [(_shared_folders(guess, parts), self._split_of(guess) == split) for guess in guesses]
            guesses = [guess for guess, fit in zip(guesses, fits, strict=True) if fit == max(fits)]
        alike = guesses and all(filecmp.cmp(guesses[0], other, shallow=False) for other in guesses[1:])
        return guesses[0] if alike else Path(os.path.normpath(beside))

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        """By name and by stem, in lower case."""
        images = defaultdict(list)
        for image in image_files(self._root):
            for name in (image.name, image.stem):
                images[name.casefold()].append(image)
        return images

    def _split_of(self, image: Path) -> str | None:
        return split_named(*image.relative_to(self._root).parts[:-1])


def _shared_folders(path: Path, parts: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, path.parts[-2::-1], parts[-2::-1])))
