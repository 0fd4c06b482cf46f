# Needs PACS/, cinic10_imagenet_sample/ (CLASS/IMAGE) and usps/usps.npz in HARNESS_DATA_DIR.
name: error-bounds
description: A linear head meets a new domain without labels. The DIS2 bound on its error, beside estimates that promise nothing.
floor: 0.6
alpha: 0.01
dataset:
  - {kind: domains, path: PACS, size: 96, target_share: 0}
  - {kind: domains, path: PACS, size: 96, target_share: 0, pairs: true}
  - {kind: domains, path: PACS, size: 96, target_share: 0, train: [photo, art_painting]}
  - kind: pair
    source: &cifar {kind: cifar10, subsample: 6000}
    target: {kind: images, path: cinic10_imagenet_sample}
    target_share: 0
  - {kind: pair, source: &mnist {kind: mnist, subsample: 4000}, target: &usps {kind: arrays, path: usps/usps.npz, subsample: 4000}, target_share: 0}
  - {kind: pair, source: *usps, target: {kind: mnist, subsample: 2000}, target_share: 0}
  - kind: pair
    source: *cifar
    target: {kind: cifar10, subsample: 1500}
    target_share: 0
    grid: {corruption: [noise, blur, jpeg], severity: [1, 3, 5]}
features:
  - {kind: pretrained, model: timm/resnet18.a1_in1k, size: 160, precision: auto}
threat_model:
  kind: unlabeled_target
  source_share: 0.5
  concentration: bernstein
  critics: {inputs: logits}
  compare:
    - {inputs: logits, tilts: false}
notes:
  - Of the 30 shifts, 21 are between real domains and 9 are corruptions of CIFAR-10. PACS is downscaled to 96 pixels.
  - The critics read the logits, as in the paper's main results. The board error-bounds-features assumes less.
  - >-
    Our critics also try tilts: the classifier's own logits, plus a direction that tells the domains
    apart. The paper's critics, without them, are shown for comparison. Their bound is tighter, and
    fails on some shifts.
methods:
  - {kind: erm, l2: 0.01}
  - {kind: reweighting, l2: 0.01}
  - {kind: dare, l2: 0.01}
  - {kind: exact_ridge, l2: 100}
