# Sized for a CPU. cifar_l2 has the full-size experiment. The denoiser needs the extra `diffusion`.
name: cifar10-l2-cpu
description: Gaussian smoothing on 200 of CIFAR-10's usual 500 test images, with networks and samples that a CPU can afford.
floor: 0.35
notes:
  - The imported rows are their authors' logs on these same images, with 100,000 draws each.
  - >-
    With 55 draws the denoised row can certify no radius above 0.59, and it needs 54 of them to agree
    at 0.5. So it does not show what the method can do. Its denoiser saw CIFAR-10's training
    images, and its backbone saw outside images.
dataset: {kind: cifar10}
examples: {every: 20, first: 200}
threat_model: {kind: l2_ball, budgets: [0.25, 0.5, 0.75]}
audit: {examples: 10, queries: 200}
methods:
  - kind: gaussian_smoothing
    sigma: 0.25
    n: 10000
    sequential: true
    predict_n: 2000
    attack_n: 16
    network:
      kind: cnn
      width: 64
      hidden: 256
      batch_norm: true
      precision: bfloat16
      train: {kind: consistency, weight: 10, epochs: 14, lr: 0.003, weight_decay: 0.05, augment: true, precision: auto}
  - kind: gaussian_smoothing
    sigma: 0.5
    n: 55
    n0: 3
    attack_n: 1
    batch_size: 16
    audit: {examples: 2, queries: 0, refits: 20}
    network:
      kind: huggingface
      name: facebook/dinov2-small
      size: 140
      frozen: true
      precision: bfloat16
      denoiser: {kind: diffusion, name: google/ddpm-cifar10-32}
      train: {kind: gaussian, epochs: 1, examples: 2500, batch_size: 20, lr: 0.003, precision: auto}
