name: cifar10-long-tail-label-flips
description: CIFAR-10 through a frozen DINOv2, with classes that shrink from 5,000 training images to 50, when an adversary may flip their labels.
floor: 0.5
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - The test set is balanced, so each class counts equally. A row's page gives its results by class.
  - >-
    No label is trusted, and the run tunes nothing. The settings are constants, which a search on
    1,000 of CIFAR-10's training labels found beforehand. No test label had a part in that.
dataset: {kind: cifar10, imbalance: 100}
features:
  - {kind: stored, path: cifar10_dinov2s_224.safetensors}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 5, 10, 25, 50, 100, 250, 1000]}
audit: {examples: 50, refits: 2500}
methods:
  - {kind: matched_vote, balance: 0}
  - {kind: cluster_vote, balance: 0, clusters: 21}
  - {kind: knn_vote, k: 300}
  - {kind: exact_ridge, l2: 740}
  - {kind: partition_vote, parts: 100}
