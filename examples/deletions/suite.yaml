name: deleted-digits
dataset: {kind: digits}
threat_model: {kind: deletions, budgets: [0, 5, 10, 20]}
audit: {examples: 10}
methods:
  - {kind: nearest_vote, grid: {k: [20, 60]}}
  - {kind: exact_ridge}
