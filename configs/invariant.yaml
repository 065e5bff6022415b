# The recipe of tuned.yaml, beside the remedy for a nuisance that did best on validation images: see docs/audit.md.
# Name the column with --nuisance. On frozen features, weights did better with a third of the epochs.
extends: tuned

arms:
  - { name: weights-short, remedy: weights, epochs: 4 }
