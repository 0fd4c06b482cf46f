# Settings were chosen on held-out training images (benchmarks/cifar_tuning.yaml) and then frozen.
name: cifar10-label-flips
description: All of CIFAR-10, from raw pixels, when an adversary may flip training labels.
floor: 0.8
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - >-
    Published medians are 175 flips (label smoothing; Rosenfeld et al., 2020) and over 300 (SS-DPA;
    Levine and Feizi, 2021). Their features were learned from CIFAR-10 alone, so they are not like
    for like.
  - A perfect vote among the 5,000 images of a class would certify about 2,500 flips.
dataset: {kind: cifar10}
features:
  - {kind: pretrained, model: facebook/dinov2-small, size: 140}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 100, 175, 400, 1000, 2000, 2500]}
audit: {examples: 200}
methods:
  - {kind: cluster_vote, exact_graph: true}
  - {kind: spectral_vote, k: 4500, exact_graph: true}
  - {kind: knn_vote, k: 5000}
  - {kind: exact_ridge, l2: 10000.0}
  # These are slower to attack, so they are audited on the first 50 of the same examples.
  - {kind: smoothed_ridge, l2: 10000.0, q: 0.03, grid: {radius: [tight, kl]}, audit: {examples: 50}}
  - {kind: partition_vote, parts: 2000, audit: {examples: 50}}
  - {kind: logistic_regression, audit: {examples: 50, refits: 500}}
