# The encoder is small enough for a CPU. On a GPU, use ResNet-18 and train it for longer:
#
#   harness run cifar_labelflip_scratch --set 'features.0={kind: simclr, precision: auto}'
name: cifar10-label-flips-from-scratch
description: CIFAR-10 with no outside data, when an adversary may flip training labels.
floor: 0.3
notes:
  - The features are learned from the training images alone, without their labels.
  - >-
    Published medians are 175 flips (label smoothing; Rosenfeld et al., 2020) and over 300 (SS-DPA;
    Levine and Feizi, 2021). Those encoders were far larger than this one, and trained on GPUs.
  - >-
    No label is trusted, and the run tunes nothing. The settings are constants, which a search on
    1,000 of CIFAR-10's training labels found beforehand. No test label had a part in that.
dataset: {kind: cifar10}
features:
  - {kind: simclr, width: 16, blocks: 1, epochs: 24, batch_size: 256, lr: 0.004, temperature: 0.3, precision: auto}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 25, 50, 100, 175, 300, 1000]}
audit: {examples: 50}
methods:
  - {kind: matched_vote}
  - {kind: knn_vote, k: 3000}
  - {kind: exact_ridge, l2: 1000}
  - {kind: partition_vote, parts: 250}
