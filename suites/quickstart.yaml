name: quickstart
demonstration: true
description: Label-flip defences on scikit-learn's digits. It downloads nothing, and takes under a minute.
floor: 0.8
dataset: {kind: digits}
features:
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 5, 10, 20, 40]}
audit: {examples: 40}
methods:
  - {kind: exact_ridge, grid: {l2: [1.0, 100.0]}}
  - {kind: smoothed_ridge, l2: 100.0, q: 0.1}
  - {kind: knn_vote, k: 100}
  - {kind: partition_vote, parts: 30}
  - {kind: sampled_label_smoothing, q: 0.6, samples: 300, base: {kind: exact_ridge, l2: 100.0}, audit: {examples: 8}}
  - {kind: logistic_regression, audit: {examples: 15}}
