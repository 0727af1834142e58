"""Find what is wrong with a dataset: broken labels and images, copies, and leaks between splits."""

from __future__ import annotations

import argparse

from bottle_perception.cli.options import add_dataset, add_out, next_step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--pictures", type=int, default=8, metavar="N", help="findings shown of each kind (default: 8)")
    add_out(parser)


def run(args: argparse.Namespace) -> int:
    from bottle_perception.curation.auditing.audit import audit
    from bottle_perception.datasets.formats import read_dataset
    from bottle_perception.files import output_folder
    from bottle_perception.reports.audit_report import write_audit_report

    dataset = read_dataset(args.dataset)
    folder = output_folder(args.out, "audit")
    result = audit(dataset)
    result.write(folder)
    print(write_audit_report(folder, result, args.pictures))
    print(next_step(result.remedy, args.dataset))
    return int(result.severities["error"] > 0)
