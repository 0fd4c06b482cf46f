extends: error_bounds
name: error-bounds-features
description: The stricter track of error-bounds. Its critics read all the features, so the bound assumes less and is looser.
threat_model: {kind: unlabeled_target, source_share: 0.5, concentration: bernstein}
notes:
  - Of the 30 shifts, 21 are between real domains and 9 are corruptions of CIFAR-10.
methods:
  - {kind: erm, l2: 0.01}
