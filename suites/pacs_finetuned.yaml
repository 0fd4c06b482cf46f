# On a GPU: --set features.0.network.train.epochs=20
name: pacs-finetuned
description: A ResNet-18 is fine-tuned on three domains of PACS. How much of its failure on the fourth does a new last layer mend?
floor: 0.4
seeds: [0, 1, 2]
dataset: {kind: domains, path: PACS, size: 224}
obtain: >-
  PACS is by Li, Yang, Song and Hospedales (2017). Its original images, of 227 pixels, are in the folder PACS of
  https://github.com/MachineLearning2020/Homework3-PACS. Put that folder in HARNESS_DATA_DIR.
features:
  - kind: finetuned
    network:
      kind: timm
      name: resnet18.tv_in1k
      frozen: [conv1, bn1, layer1]
      train:
        kind: standard
        head_first: 1000
        epochs: 4
        batch_size: 32
        lr: 0.0001
        augment: domainbed
        freeze_batch_norm: true
        precision: auto
threat_model: {kind: latent_shift, budgets: [0, 1, 2, 4]}
notes:
  - The network is fine-tuned once for each held-out domain. The seeds differ only in their searches.
  - As in DomainBed, 80% of the held-out domain is tested on. The oracle also trains on the rest, with its labels.
methods:
  - {kind: erm, search: {trials: 4, l2: &l2 {log_uniform: [1e-3, 1]}}, select: leave_one_domain_out}
  - {kind: dare, search: &both {trials: 4, l2: *l2, shrinkage: {choice: [0.1, 0.5, 0.9, 0.99]}}, select: leave_one_domain_out}
  - {kind: dare_jit, search: *both, select: leave_one_domain_out}
  - {kind: erm, l2: 0.01}
  - {kind: target_oracle, base: {kind: erm, l2: 0.01}, l2: 0.01}
