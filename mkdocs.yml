site_name: kacim
site_description: The manual of kacim, which trains image classifiers and tells you how far their scores can be trusted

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
      - guides/your-images.md
      - guides/paper-study.md
      - guides/compare-methods.md
      - guides/compare-encoders.md
      - guides/is-the-score-real.md
      - guides/is-it-the-site.md
      - guides/audit-any-model.md
      - guides/remove-a-shortcut.md
      - guides/refit-last-layer.md
      - guides/predict.md
      - guides/calibrate.md
      - guides/export.md
      - guides/study-from-python.md
      - guides/own-trainer.md
      - guides/regularizer.md
      - guides/cluster.md
      - guides/measure.md
      - guides/extract.md
  - Reference:
      - reference/glossary.md
      - Commands and flags: reference/flags.md
      - The Python API: reference/api.md
      - reference/images.md
      - reference/prediction-tables.md
      - reference/studies.md
      - reference/lightning.md
      - reference/losses.md
      - reference/dependence.md
      - reference/extractor.md
      - reference/results-folder.md
      - reference/audit-files.md
      - reference/saved-models.md
      - reference/architecture.md
  - Background:
      - background/theory.md
      - background/independence-test.md
      - background/statistics.md
      - background/audit.md
      - background/rim-and-copies.md
      - background/nuisances.md
      - background/calibration.md
      - background/scaling.md
  - Evidence:
      - evidence/skin-lesions.md
      - evidence/rim-and-copies.md
      - evidence/scans.md
      - evidence/encoders.md
      - evidence/remedies.md
      - evidence/paper-claims.md
      - evidence/extraction.md
      - evidence/measure.md
      - evidence/audit-checks.md
      - evidence/saved-models.md
      - evidence/performance.md
