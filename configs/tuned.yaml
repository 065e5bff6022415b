# A stronger ResNet18 recipe, at about four times the default's compute. Every arm gets the same one.
# It was chosen on validation images: docs/methods/study.md has its score.
epochs: 12
lr: 0.002
schedule: one-cycle
head: linear
flips: dihedral
crop: 0.7
test_flips: true
