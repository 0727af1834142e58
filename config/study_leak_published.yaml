# bottle-perception benchmark leak_published --data DATASET
# Each split is scored on its own validation images, as published, but with three seeds.
title: Beach-O's leak ablation, as published
datasets:
  hash:
    split: {method: hash, val: 0.2, test: 0}
    allow: [leaks]
  random:
    split: {method: random, val: 0.2, test: 0}
    allow: [leaks]
models: [yolo11n.pt]
seeds: [42, 123, 2026]
score_on: val
