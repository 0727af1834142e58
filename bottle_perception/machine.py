"""What this machine is and has."""

from __future__ import annotations

import os
import platform
import re
from importlib import metadata
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def has_bf16() -> bool:
    """Whether the processor computes in BF16. Elsewhere it is emulated, and slower than FP32."""
    return "avx512_bf16" in _cpuinfo()


def hardware() -> dict[str, str | int]:
    name = re.search(r"model name\s*: (.*)", _cpuinfo())
    return {"cpu": name[1] if name else platform.machine(), "cores": usable_cores(), "system": platform.platform()}


def versions(*distributions: str) -> dict[str, str]:
    """The versions of Python and of those distributions that are installed."""
    found = {name: d.version for name in distributions for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


def _cpuinfo() -> str:
    return Path("/proc/cpuinfo").read_text()
