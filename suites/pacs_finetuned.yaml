# Needs PACS/DOMAIN/CLASS/IMAGE in HARNESS_DATA_DIR. On a GPU, train for longer and at 224 pixels.
name: pacs-finetuned
description: A ResNet-18 is fine-tuned on three domains of PACS. How much of its failure on the fourth does a new last layer mend?
demonstration: true
floor: 0.4
dataset: {kind: domains, path: PACS, size: 96, target_share: 0.5}
threat_model: {kind: latent_shift, budgets: [0]}
notes:
  - The images are downscaled to 96 pixels and the training is short, so accuracies are not comparable with published ones.
  - Half of the held-out domain is tested on. The oracle also trains on the other half, with its labels.
methods:
  - &finetuned
    kind: undefended
    network:
      kind: timm
      name: resnet18.a1_in1k
      train: {kind: standard, epochs: 1, batch_size: 48, lr: 0.0003, augment: true, precision: auto}
  - {kind: target_oracle, base: *finetuned, l2: 0.01}
