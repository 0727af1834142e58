# bottle-perception benchmark label_versions --data old=DATASET --data new=DATASET
# SULAND's 2x2: train on each version of the labels, and score on each.
title: Two versions of the labels
datasets:
  new:
    split: {val: 0.15, test: 0.15}
  old:
    like: new
models: [yolo11n.pt]
seeds: [42, 123, 2026]
cross: true
