"""A `data.yaml`, or a plain list of classes. A `download:` field is never run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bottle_perception.datasets.dataset import MAX_CLASSES, is_role, numbers_as_names, split_named
from bottle_perception.datasets.findings import Finding
from bottle_perception.datasets.locating import locate
from bottle_perception.errors import InputError
from bottle_perception.files import read_text, read_yaml, visible_files

SUFFIXES = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")


class Config:
    def __init__(self, file: Path) -> None:
        self.file, self.findings, self._written = file, list[Finding](), read_yaml(file, as_text=True)
        self._text = read_text(file)
        if not isinstance(self._written, dict):
            raise InputError(f"{file}: is not a data.yaml. It must list `train`, `val` and `names`.")
        entries = self._written.items()
        self._values = {key.strip().lower(): value for key, value in entries if value not in ("", "null", "~")}
        for key in self._written:
            known = split_named(key.strip()) or key.strip().lower()
            if known in ("train", "val", "names") and not {known, known + "idation"} & self._written.keys():
                self._note("bad_config", key, f"has `{key}`, where the trainer needs `{known}`.")
        if "download" in self._values:
            self._note("download_field", "download", "has a `download:` field.")
        self.names = self._names()

    def places(self) -> Iterator[tuple[str, Path]]:
        """Each split's folders and lists of images."""
        home, root = self.file.parent, self._text_of("path", self._values.get("path", ""))
        for key, entries in self._values.items():
            if not (split := split_named(key)):
                continue
            for entry in entries if isinstance(entries, list) else [entries]:
                place = locate(self._text_of(key, entry), home, root)
                # Roboflow lists a test folder even where it wrote none.
                if place is None and split == "test" and (place := locate("test", home)) is None:
                    continue
                if place is None:
                    raise InputError(f"{self.file}: `{key}` is {entry}, which does not exist. Correct the path.")
                # The trainer reads `path` from its working folder or its own settings, so only a full one is judged.
                literal = (os.path.join(home, root, form) for form in (entry, entry.removeprefix("../")))
                if split != "test" and (not root or re.match(r"/|\w:", root)) and not any(map(os.path.exists, literal)):
                    self._note("bad_config", key, f"`{key}` is {entry}, which does not exist here.")
                yield split, place

    def _names(self) -> list[str] | None:
        names, count = self._values.get("names"), self._text_of("nc", self._values.get("nc", ""))
        if names is None and count.isdecimal() and len(count) < 6 and 0 < int(count) <= MAX_CLASSES:
            return numbers_as_names(int(count))
        if isinstance(names, dict):
            names = [names.get(str(index)) for index in range(len(names))]
        if names is None:
            return None
        if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"{self.file}: `names` must list the classes, numbered from 0, such as `names: [bottle]`.")
        if count and count.removesuffix(".0") != str(len(names)):
            self._note("bad_config", "nc", f"`nc` is {count}, but `names` lists {len(names)}.")
        return [name.strip() for name in names]

    def _text_of(self, key: str, value: Any) -> str:
        if not isinstance(value, str):
            raise InputError(f"{self.file}: `{key}` must be a plain value. Correct it.")
        return value

    def _note(self, kind: str, key: str, detail: str) -> None:
        found = re.search(rf"^\W?{re.escape(key)}\W", self._text, re.IGNORECASE | re.MULTILINE)
        line = self._text.count("\n", 0, found.start() + 1) + 1 if found else None
        self.findings.append(Finding(kind, self.file, line, detail))


def find_config(folder: Path) -> Path | None:
    files = visible_files(folder, SUFFIXES, deep=False)
    usual = [file for file in files if file.stem.lower() in ("data", "dataset")]
    files = usual[:1] or [file for file in files if re.search(r"^names\s*:", read_text(file), re.MULTILINE)]
    if len(files) > 1:
        raise InputError(f"{folder}: holds several dataset files. Give one of them, such as {files[0]}.")
    return files[0] if files else None


def nearest_names(folder: Path) -> list[str] | None:
    """The classes that a folder names. A part of a dataset, such as `test/labels`, has the dataset's."""
    if (file := find_config(folder)) and (names := Config(file).names):
        return names
    for name in sorted(os.listdir(folder)):
        if name.lower() in NAME_LISTS:
            return [line.strip() for line in read_text(folder / name).splitlines() if line.strip()] or None
    return nearest_names(folder.parent) if is_role(folder.name) or folder.name.lower() == "labels" else None
