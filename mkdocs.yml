site_name: harness
site_description: Benchmarks and leaderboards for certified robustness
site_dir: manual
use_directory_urls: false # so that the pages also work from disk

exclude_docs: |
  __*

theme:
  name: mkdocs
  highlightjs: false # it would be loaded from another host

plugins:
  - search

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Join a board:
      - tutorial.md
      - plugins.md
      - submitting.md
  - Report on my model:
      - report.md
      - tables.md
      - domains.md
      - networks.md
  - Add a threat model:
      - threat_models.md
      - attacks.md
      - architecture.md
  - Read a number:
      - audit.md
      - site.md
      - results.md
      - figures.md
      - glossary.md
  - Write a benchmark:
      - suites.md
      - learners.md
      - clusters.md
      - reference.md
  - Threat models:
      - label_flips.md
      - poisoning.md
      - l2_ball.md
      - linf_ball.md
      - subpopulation_hull.md
      - interventions.md
      - latent_shift.md
      - unlabeled_target.md
      - real_shifts.md
      - strategic_costs.md
      - phrase_emission.md
      - opposing_signals.md
