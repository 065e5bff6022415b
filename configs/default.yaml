# What `python train.py` does with no flags. Every flag is a key here, and flags override keys.
# The values are the paper's (arXiv 2208.07934), except where a comment says otherwise.
lambda: 0.1 # the paper's authors used 0.2
runs: 20
seed: 0

# Departure: a lesion's photographs stay on one side. The paper splits by image, which leaks.
# A source's own split is used if it has one. Setting either of these two keys pools its sides and splits anew:
# split: group
# test_fraction: 0.5

# Departure: timm's default ResNet18 weights. The paper used torchvision's, resnet18.tv_in1k.
encoder: resnet18.a1_in1k
# Departure: the last bias starts at the log class shares. Three short epochs are too few to learn them.
prior_bias: true

image_size: 224
# A small set gets more epochs, smaller batches and a higher rate, unless you give these three yourself.
epochs: 3
batch_size: 128
lr: 0.0002
weight_decay: 0.00001
inner_lr: 0.07
inner_weight_decay: 0.01
