# How the settings of suites/cifar_labelflip.yaml were chosen. It never touches the test images.
name: cifar10-label-flips-tuning
description: Candidate settings, trained on 45,000 CIFAR-10 training images and tested on the other 5,000.
dataset: {kind: cifar10, holdout: 5000}
features:
  - {kind: pretrained, model: facebook/dinov2-small, size: 140}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 175, 1000, 2000]}
audit: {examples: 0}
methods:
  - {kind: cluster_vote, exact_graph: true, grid: {components: [64, 128], diffusion: [3, 6]}}
  - {kind: spectral_vote, k: 4050, exact_graph: true, grid: {eigenvectors: [10, 16]}}
  - {kind: knn_vote, grid: {k: [3600, 4500]}}
  - {kind: exact_ridge, grid: {l2: [1000.0, 10000.0]}}
  - {kind: smoothed_ridge, l2: 10000.0, grid: {q: [0.03, 0.12]}}
  - {kind: partition_vote, grid: {parts: [900, 1800]}}
