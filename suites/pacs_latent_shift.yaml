name: pacs-latent-shift
description: PACS, each domain held out in turn. What linear heads are certified against, and what they score on the real new domain.
floor: 0.4
seeds: [0, 1, 2]
dataset: {kind: domains, path: PACS}
obtain: >-
  PACS is by Li, Yang, Song and Hospedales (2017). Its original images, of 227 pixels, are in the folder PACS of
  https://github.com/MachineLearning2020/Homework3-PACS. Put that folder in HARNESS_DATA_DIR.
features:
  - {kind: pretrained, model: facebook/dinov2-small, size: 224, precision: auto}
threat_model: {kind: latent_shift, budgets: [0, 1, 2, 4]}
notes:
  - As in DomainBed, 80% of the held-out domain is tested on. The rest is the target data of the rows that declare it.
methods:
  - {kind: erm, search: {trials: 4, l2: &l2 {log_uniform: [0.03, 3]}}, select: leave_one_domain_out}
  - {kind: dare, search: &both {trials: 4, l2: *l2, shrinkage: {choice: [0.1, 0.5, 0.9, 0.99]}}, select: leave_one_domain_out}
  - {kind: dare_jit, search: *both, select: leave_one_domain_out}
  - {kind: vrex, search: &penalty {trials: 3, l2: *l2}, select: domain_average}
  - {kind: coral, per_class: true, search: *penalty, select: domain_average}
  - {kind: erm, l2: 0.3}
  - {kind: target_oracle, base: {kind: erm, l2: 0.3}, l2: 0.03}
