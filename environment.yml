# From the checkout: micromamba create -f environment.yml (or conda env create)
name: rackcast
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  # Snakemake is not on conda-forge, so the project and its pinned packages come through pip.
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
