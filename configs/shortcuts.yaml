# Every remedy for a nuisance, on the recipe of tuned.yaml. Name the column with --nuisance. It is quick with --freeze.
extends: tuned

arms:
  - { name: offset, remedy: offset }
  - { name: weights, remedy: weights }
  - { name: dro, remedy: dro }
  - { name: term, regularizer: invariance, lambda: 0.9 }
  - { name: offset-term, remedy: offset, regularizer: invariance, lambda: 0.9 }
  - { name: short, epochs: 4 }
  - { name: offset-8, remedy: offset, epochs: 8 }
  - { name: offset-short, remedy: offset, epochs: 4 }
  - { name: weights-short, remedy: weights, epochs: 4 }
  - { name: offset-term-short, remedy: offset, regularizer: invariance, lambda: 0.5, epochs: 4 }
