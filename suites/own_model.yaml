# harness run own_model --set dataset.path=outputs.npz
name: own-model
demonstration: true
description: A bound on your own model's error in a domain without labels, from its features and logits.
floor: 0.2
alpha: 0.01
dataset: {kind: outputs, path: outputs.npz}
threat_model: {kind: unlabeled_target}
methods:
  - {kind: given_logits}
