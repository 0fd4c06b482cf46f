name: mnist-label-flips
description: All ten MNIST digits, with no outside data, when an adversary may flip training labels.
floor: 0.9
notes:
  - The published median is over 600 flips (SS-DPA; Levine and Feizi, 2021), with 60,000 training labels.
  - The features were written with MNIST in mind.
  - >-
    No label is trusted, and the run tunes nothing. The settings are constants, which a search on
    1,000 of MNIST's training labels found beforehand. No test label had a part in that.
dataset: {kind: mnist}
features:
  - {kind: hog, deskew: true}
  - {kind: pca, components: 64}
threat_model: {kind: label_flips, budgets: [0, 600, 1000, 2000, 3000, 5000, 5500]}
audit: {examples: 50, refits: 2500}
methods:
  - {kind: matched_vote}
  - {kind: cluster_vote}
  - {kind: knn_vote, k: 6300}
  - {kind: exact_ridge, l2: 5000}
  - {kind: partition_vote, parts: 4000}
  # These certify insertions and deletions too, and are slower to refit.
  - {kind: nearest_neighbours, k: 5000}
  - {kind: dpa, parts: 2400, audit: &few {examples: 10, queries: 100}}
  - {kind: run_off, parts: 2400, audit: *few}
  - {kind: finite_aggregation, parts: 1200, spread: 2, audit: *few}
  - {kind: bagging, size: 25, audit: *few}
