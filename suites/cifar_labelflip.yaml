# Its features come with the harness. `harness features cifar_labelflip` makes them again from pixels.
name: cifar10-label-flips
description: All of CIFAR-10 through a frozen DINOv2, when an adversary may flip any training labels.
floor: 0.8
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - >-
    Published medians are 175 flips (label smoothing; Rosenfeld et al., 2020) and over 300 (SS-DPA;
    Levine and Feizi, 2021). Their features were learned from CIFAR-10 alone, so they are not like
    for like.
  - >-
    No label is trusted, and the run tunes nothing. The settings are constants, which were found
    beforehand on CIFAR-10's training images and their labels. No test label had a part in that.
  - No learner that treats classes alike can certify as many flips as a class has examples, 5,000 here.
dataset: {kind: cifar10}
features:
  - {kind: stored, path: cifar10_dinov2s_224.safetensors}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 100, 175, 400, 1000, 2000, 3000, 4000, 4500, 4800]}
audit: {examples: 50, refits: 2500}
methods:
  - {kind: matched_vote, linear: 0.75}
  - {kind: cluster_vote, linear: 0.75}
  - {kind: spectral_vote, k: 4700}
  - {kind: knn_vote, k: 5000}
  - {kind: exact_ridge, l2: 50000}
  - {kind: smoothed_ridge, l2: 50000, q: 0.015}
  - {kind: partition_vote, parts: 4000}
  - {kind: logistic_regression, audit: {refits: 500}}
