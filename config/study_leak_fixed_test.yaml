# bottle-perception benchmark leak_fixed_test --data DATASET
# Both are scored on one leak-free test split, so the gap between val and test is what a leak adds.
title: The leak ablation, with one test set
datasets:
  sequence:
    split: {val: 0.2, test: 0.2}
  random:
    like: sequence
    split: {method: random, val: 0.25}
    allow: [leaks]
models: [yolo11n.pt]
seeds: [42, 123, 2026]
