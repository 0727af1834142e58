"""One self-contained HTML page, in the look that all reports share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from bottle_perception.files import write_whole


def write_page(folder: Path, template: str, **values: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    write_whole(folder / "report.html", pages.get_template(template).render(values))
