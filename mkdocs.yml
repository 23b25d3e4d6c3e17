site_name: Rackcast
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site opens from a folder, with no server
hooks: [docs/mkdocs_hook.py]
theme:
  name: readthedocs
  highlightjs: false  # it would load from the network
extra_css: [docs/site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
# Paths start from the checkout, which the hook makes the site's root.
nav:
  - README.md
  - Guides:
      - docs/guides/training.md
      - docs/guides/finetuning.md
      - docs/guides/serving.md
      - docs/guides/cluster.md
      - docs/guides/traces.md
      - docs/guides/calibrate.md
      - docs/guides/confidential.md
      - docs/guides/power.md
      - docs/guides/studies.md
  - Methods:
      - docs/methods/training.md
      - docs/methods/search.md
      - docs/methods/simulation.md
      - docs/methods/replay.md
      - docs/methods/serving.md
      - docs/methods/rl.md
      - docs/methods/confidential.md
      - docs/methods/power.md
  - Reference:
      - docs/api.md
      - docs/config.md
      - docs/fields.md
      - docs/files.md
      - docs/workflow.md
      - docs/architecture.md
      - CHANGELOG.md
  - Evidence:
      - docs/accuracy.md
      - docs/speed.md
      - traces/measured/README.md
      - traces/measured/own/README.md
