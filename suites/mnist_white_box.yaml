name: mnist-white-box
demonstration: true
description: What a vote of partitions gains under label flips, if each part's own certificate says what its vote costs.
floor: 0.9
dataset: {kind: mnist}
features:
  - {kind: hog, deskew: true}
  - {kind: pca, components: 64}
examples: {every: 10}
threat_model: {kind: label_flips, budgets: [0, 40, 100, 250, 500, 750]}
audit: {examples: 5, refits: 100}
methods:
  - {kind: partition_vote, grid: {parts: [100, 1000]}}
  - {kind: white_box_vote, grid: {parts: [100, 1000]}}
