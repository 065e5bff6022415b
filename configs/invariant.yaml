# The recipe of tuned.yaml, beside the remedy for a nuisance that did best on validation images.
# docs/methods/audit.md has the comparison.
# Name the column with --nuisance. Fewer epochs leave less time to learn the rare images by heart.
extends: tuned

arms:
  - { name: offset-8, remedy: offset, epochs: 8 }
