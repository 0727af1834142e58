#!/usr/bin/env python3
"""Write a checkpoint again without the paths and the logs of its training."""

import argparse
from pathlib import Path

import torch

from bottle_perception.training.framework import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new .pt file")
    args = parser.parse_args()
    network = load_model(args.checkpoint).model
    network.args, network.pt_path = {"task": "detect", "imgsz": network.args["imgsz"]}, args.out.name
    network.yaml["yaml_file"] = "bottle.yaml"
    torch.save({"model": network.half(), "epoch": -1, "train_args": network.args}, args.out)


if __name__ == "__main__":
    main()
