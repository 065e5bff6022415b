site_name: kacim
site_description: The manual of kacim, the KacIM regulariser for PyTorch Lightning and an honest study of it

theme:
  name: material
  font: false # no page fetches anything from another host
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight

extra_css:
  - style.css

plugins:
  - search

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/studies.md
      - guides/your-images.md
      - guides/check-a-score.md
      - guides/remove-a-shortcut.md
      - guides/use-a-model.md
      - guides/regularizer.md
      - guides/own-trainer.md
      - guides/cluster.md
      - guides/tables.md
  - Reference:
      - Commands and flags: reference/flags.md
      - The Python API: reference/api.md
      - reference/images.md
      - reference/prediction-tables.md
      - reference/studies.md
      - reference/results-folder.md
      - reference/saved-models.md
      - reference/losses.md
      - reference/dependence.md
      - reference/architecture.md
  - Methods:
      - methods/measure.md
      - methods/study.md
      - methods/audit.md
      - methods/rim-and-copies.md
      - methods/models.md
      - methods/extraction.md
      - methods/performance.md
