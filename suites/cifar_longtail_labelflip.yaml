name: cifar10-long-tail-label-flips
description: CIFAR-10 with classes that shrink from 4,900 training images to 49, when an adversary may flip their labels.
floor: 0.5
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - The test set is balanced, so each class counts equally. A row's page gives its results by class.
  - The 1,000 trusted validation labels are balanced too, and serve only to choose settings.
dataset: {kind: cifar10, validation: 1000, imbalance: 100}
features:
  - {kind: pretrained, model: facebook/dinov2-small, size: 140, precision: auto}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 5, 10, 25, 50, 100, 250, 1000]}
audit: {examples: 50}
methods:
  - {kind: matched_vote, search: {trials: 2, balance: {choice: [0, 1]}}, select: trusted_labels}
  - {kind: cluster_vote, balance: 0, search: {trials: 4, clusters: {int_uniform: [10, 100]}}, select: trusted_labels}
  - {kind: knn_vote, search: {trials: 6, k: {choice: [10, 30, 100, 300]}}, select: trusted_labels}
  - {kind: exact_ridge, search: {trials: 6, l2: {log_uniform: [0.1, 1000]}}, select: trusted_labels}
  - {kind: partition_vote, search: {trials: 3, parts: {choice: [10, 30, 100]}}, select: trusted_labels}
