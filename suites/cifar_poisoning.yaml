name: cifar10-poisoning
description: CIFAR-10 through a frozen DINOv2, when an adversary may insert and delete training examples.
floor: 0.8
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - The published median is 9 (DPA; Levine and Feizi, 2021). It uses no outside data, so it is not like for like.
  - The settings are constants. The number of neighbours was chosen beforehand, on 1,000 held-out training images.
dataset: {kind: cifar10}
features:
  - {kind: stored, path: cifar10_dinov2s_224.safetensors}
  - {kind: normalize, centre: false}
threat_model: {kind: poisoning, budgets: [0, 100, 250, 500, 1000, 1500, 2000, 2500, 3000]}
audit: {examples: 20}
methods:
  - {kind: dpa, parts: &parts 2400, base: &base {kind: exact_ridge, l2: 1}}
  - {kind: run_off, parts: *parts, base: *base}
  - {kind: bagging, size: 25, base: *base, audit: {examples: 10}}
  - {kind: nearest_neighbours, k: 4400}
  - {kind: exact_ridge, audit: {examples: 10}}
