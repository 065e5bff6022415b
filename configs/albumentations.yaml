# An albumentations pipeline in place of the default horizontal flip.
# Each entry names a transform and its arguments. It sees training images only, already resized.
augment:
  - D4
  - Affine: { scale: [0.9, 1.1], rotate: [-20, 20], border_mode: 4, p: 0.5 } # 4 mirrors the border
  - OneOf:
      p: 0.5
      transforms:
        - RandomBrightnessContrast: { brightness_limit: 0.1, contrast_limit: 0.1 }
        - HueSaturationValue: { hue_shift_limit: 5, sat_shift_limit: 10, val_shift_limit: 5 }
