name: dead-pixel
dataset: {kind: digits}
threat_model: {kind: dead_input, budgets: [8, 32, 64]}
methods:
  - {kind: erm, grid: {l2: [0.00001, 0.01]}}
  - {kind: knn_vote, k: 3}
