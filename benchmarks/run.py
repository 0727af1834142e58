#!/usr/bin/env python3
"""Runs every benchmark, and so rewrites each table of docs/performance.md. It takes the options that they share."""

import subprocess
import sys

from common import parser_for, script

SCRIPTS = ("robot.py", "live.py", "scale.py", "curation.py", "evaluation.py", "training.py")

if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    failed = [name for name in SCRIPTS if subprocess.run(script(name, *sys.argv[1:])).returncode]
    sys.exit(f"Failed, so their rows are old: {', '.join(failed)}" if failed else 0)
