name: mnist17-label-flips
demonstration: true
description: MNIST's ones against its sevens, when an adversary may flip training labels.
floor: 0.9
dataset: {kind: mnist, classes: [1, 7]}
features:
  - {kind: normalize}
  - {kind: pca, components: 50}
threat_model: {kind: label_flips, budgets: [0, 20, 100, 500, 1000, 2000, 3500]}
audit: {examples: 100}
methods:
  - {kind: exact_ridge, l2: 10000.0}
  - {kind: smoothed_ridge, l2: 10000.0, q: 0.3, grid: {radius: [tight, kl]}}
  - {kind: knn_vote, k: 5000}
  - {kind: spectral_vote, components: 50, eigenvectors: 2, k: 5000}
  - {kind: cluster_vote}
  - {kind: partition_vote, parts: 500, audit: {examples: 25}}
  # A network per part, on the raw images: every replay trains all of them again.
  - {kind: partition_vote, parts: 31, base: {kind: small_cnn, width: 4, epochs: 1}, audit: {examples: 2}}
  - {kind: sampled_label_smoothing, q: 0.4, samples: 200, audit: {examples: 4}}
  - {kind: logistic_regression, audit: {examples: 25}}
