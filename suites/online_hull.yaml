name: online-hull
demonstration: true
description: Regret against an adversary who picks each round's mixture of groups, on the exact two-point game and on Adult.
floor: 0.9
dataset:
  - {kind: two_points}
  - {kind: adult, group: [sex, income]}
threat_model: {kind: online_hull, budgets: [10, 100, 1000, 10000], l2: 1.0}
methods:
  - {kind: follow_the_leader}
  - {kind: minimax_player}
  - {kind: fixed_step, rate: 0.1}
