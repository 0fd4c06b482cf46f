# Needs PACS/DOMAIN/CLASS/IMAGE in HARNESS_DATA_DIR.
name: pacs-latent-shift
description: PACS, each domain held out in turn. What linear heads are certified against, and what they score on the real new domain.
floor: 0.4
seeds: [0, 1, 2]
dataset: {kind: domains, path: PACS, size: 96, target_share: 0.5}
features:
  - {kind: pretrained, model: timm/resnet18.a1_in1k, size: 160, precision: auto}
threat_model: {kind: latent_shift, budgets: [0, 0.5, 1, 2, 4]}
notes:
  - The images are downscaled to 96 pixels, so accuracies are not comparable with published ones.
  - Half of the held-out domain is tested on. The other half is the target data of the rows that declare it.
methods:
  - kind: erm
    search: {trials: 3, l2: &l2 {log_uniform: [1e-3, 1e-1]}}
    select: &rules [domain_average, leave_one_domain_out, oracle]
  - {kind: dare, search: {trials: 3, l2: *l2}, select: *rules}
  - {kind: erm, l2: 0.01}
  - {kind: dare, l2: 0.01}
  - {kind: dare_jit, l2: 0.01, search: {trials: 4, shrinkage: {choice: [0.1, 0.5, 0.9, 0.99]}}, select: leave_one_domain_out}
  - {kind: vrex, l2: 0.01}
  - {kind: irm, l2: 0.01, lam: 10}
  - {kind: coral, per_class: true, l2: 0.01}
  - {kind: group_dro, l2: 0.01, steps: 200}
  - {kind: target_oracle, base: {kind: erm, l2: 0.01}, l2: 0.01}
