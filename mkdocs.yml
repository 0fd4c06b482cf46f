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
  - Benchmarks:
      - report.md
      - suites.md
      - tables.md
      - text.md
      - domains.md
      - networks.md
      - learners.md
      - clusters.md
  - Threat models:
      - label_flips.md
      - poisoning.md
      - l2_ball.md
      - linf_ball.md
      - subpopulation_hull.md
      - interventions.md
      - latent_shift.md
      - real_shifts.md
      - unlabeled_target.md
      - strategic_costs.md
      - phrase_emission.md
      - opposing_signals.md
  - Results:
      - audit.md
      - site.md
      - results.md
      - figures.md
  - Extending:
      - tutorial.md
      - plugins.md
      - submitting.md
      - attacks.md
      - threat_models.md
      - architecture.md
  - Look up:
      - reference.md
      - glossary.md
