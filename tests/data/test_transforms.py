import numpy as np
import torch
from torch.testing import assert_close

from kacim.data.transforms import augmented

BYTES = torch.randint(256, (200, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
RAMP = torch.arange(20, dtype=torch.uint8).view(1, 20, 1, 1).expand(200, 20, 20, 3)


def test_dihedral_flips_give_the_eight_symmetries():
    image = np.arange(27, dtype=np.uint8).reshape(3, 3, 3)
    found = augmented(torch.tensor(image).expand(200, 3, 3, 3), BYTES, "dihedral", 1).numpy()
    expected = {np.rot90(side, turns).tobytes() for side in (image, image[::-1]) for turns in range(4)}
    assert {each.tobytes() for each in found} == expected


def test_a_crop_spans_the_share_of_the_image_that_its_bytes_give():
    column = augmented(RAMP, BYTES, "horizontal", 0.5)[:, :, 0, 0]
    assert_close(column[:, 10] - column[:, 9], 1 - 0.5 * BYTES[:, 1] / 255)
    assert column.min() >= 0 and column.max() <= 19
