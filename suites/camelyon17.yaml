# Needs the `wilds` extra, and camelyon17_v1.0/ in HARNESS_DATA_DIR.
# For every patch, which takes over 10 GB: --set dataset.subsample=null
name: camelyon17
description: Tumour patches from three hospitals, with settings chosen on a fourth and a fifth to test on.
floor: 0.7
seeds: [0, 1, 2]
dataset: {kind: wilds, name: camelyon17, group: [hospital], subsample: 30000, target_share: 0.1}
features:
  - {kind: pretrained, model: timm/resnet18.a1_in1k, size: 160}
threat_model: {kind: latent_shift, budgets: [0, 0.5, 1, 2, 4]}
notes:
  - Patches of one slide are not independent, so the certificates are about further patches of the training slides.
methods:
  - {kind: erm, search: &ridge {trials: 6, l2: {log_uniform: [1e-4, 1e-1]}}, select: official}
  - {kind: dare, search: *ridge, select: official}
  - {kind: dare_jit, search: *ridge, select: official}
  - {kind: coral, search: *ridge, select: official}
  - {kind: erm, l2: 0.001}
  - {kind: target_oracle, base: {kind: erm, l2: 0.001}, l2: 0.001}
