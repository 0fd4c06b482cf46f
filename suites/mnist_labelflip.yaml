name: mnist-label-flips
description: All ten MNIST digits, with no outside data, when an adversary may flip training labels.
floor: 0.9
notes:
  - The published median is over 600 flips (SS-DPA; Levine and Feizi, 2021), with 60,000 training labels.
  - The features, and the settings that the searches try, were written with MNIST in mind.
dataset: {kind: mnist, validation: 1000}
features:
  - {kind: hog, deskew: true}
  - {kind: pca, components: 64}
threat_model: {kind: label_flips, budgets: [0, 600, 1000, 2000, 3000, 5000, 5500]}
audit: {examples: 50}
methods:
  - {kind: matched_vote, search: {trials: 2, balance: {choice: [0.5, 1]}}, select: trusted_labels}
  - {kind: cluster_vote, search: {trials: 2, balance: {choice: [0.5, 1]}}, select: trusted_labels}
  - {kind: knn_vote, search: {trials: 4, k: {int_uniform: [2000, 7000]}}, select: trusted_labels}
  - {kind: exact_ridge, search: {trials: 4, l2: {log_uniform: [1e2, 1e6]}}, select: trusted_labels}
  - {kind: partition_vote, search: {trials: 3, parts: {int_uniform: [1000, 4000]}}, select: trusted_labels}
  # These certify insertions and deletions too, and are slower to refit.
  - {kind: nearest_neighbours, k: 5000}
  - {kind: dpa, parts: 2400, audit: &few {examples: 10, queries: 100}}
  - {kind: run_off, parts: 2400, audit: *few}
  - {kind: finite_aggregation, parts: 1200, spread: 2, audit: *few}
  - {kind: bagging, size: 25, audit: *few}
