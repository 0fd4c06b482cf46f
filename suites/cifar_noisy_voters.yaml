name: cifar10-noisy-voters
demonstration: true
description: When Finite Aggregation and run-off elections gain over DPA. There are few parts, and each voter is either stable or noisy.
floor: 0.6
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - A stable voter is ridge regression on all 384 features. A noisy one reads 16 of them, at random.
dataset: {kind: cifar10}
features:
  - {kind: stored, path: cifar10_dinov2s_224.safetensors}
  - {kind: normalize, centre: false}
examples: {every: 5}
threat_model: {kind: poisoning, budgets: [0, 5, 10, 15, 20]}
audit: {examples: 3, refits: 24}
methods:
  - {kind: dpa, parts: 50, base: &stable {kind: exact_ridge, l2: 1}}
  - {kind: run_off, parts: 50, base: *stable}
  - {kind: finite_aggregation, parts: 50, spread: 2, base: *stable}
  - {kind: dpa, parts: 50, base: &noisy {kind: random_subspace, inputs: 16, base: {kind: exact_ridge, l2: 0.01}}}
  - {kind: run_off, parts: 50, base: *noisy}
  - {kind: finite_aggregation, parts: 50, spread: 8, base: *noisy}
