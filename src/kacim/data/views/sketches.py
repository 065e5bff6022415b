"""What the search keeps of each image: a small grey version, its keypoints and a thumbnail."""

import threading
from typing import BinaryIO, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from kacim.data.views.thumbnails import THUMBNAIL_SIDE, thumbnail_of

SIDE = 160  # pixels along an image's longer side
MOST_KEYPOINTS = 120
DESCRIPTOR_LENGTH = 128
_LEAST_CONTRAST = 0.01
_LEAST_SIDE = 40  # a smaller image has too few places for keypoints to agree by more than chance

# A descriptor is 4 rows by 4 columns by 8 directions. A mirror reverses the rows, and the sense of the directions.
MIRRORED = np.arange(DESCRIPTOR_LENGTH).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()

_RECORD = np.dtype(
    [
        ("count", np.int32),
        ("descriptors", np.uint8, (MOST_KEYPOINTS, DESCRIPTOR_LENGTH)),
        ("points", np.float32, (MOST_KEYPOINTS, 3)),
        ("shape", np.int32, 2),
        ("full_side", np.int32),
        ("grey", np.uint8, (SIDE, SIDE)),
        ("thumbnail", np.float16, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
    ]
)


class Sketch(NamedTuple):
    """One image, as the search sees it."""

    grey: np.ndarray  # (height, width) uint8
    points: np.ndarray  # (keypoints, 3): x, y, and the direction in radians
    descriptors: np.ndarray  # (keypoints, 128) uint8: RootSIFT, times 255
    thumbnail: np.ndarray
    full_side: int  # the longer one of the image itself

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        """Return the sketch of an image."""
        full_grey = image.convert("L")
        width, height = (max(1, round(side * SIDE / max(image.size))) for side in image.size)
        grey = np.asarray(full_grey.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))
        points = np.zeros((0, 3), np.float32)
        descriptors = np.zeros((0, DESCRIPTOR_LENGTH), np.uint8)
        if max(image.size) >= _LEAST_SIDE:
            sift = cv2.SIFT.create(MOST_KEYPOINTS, contrastThreshold=_LEAST_CONTRAST)
            keypoints, histograms = sift.detectAndCompute(equalized(grey), None)
            if keypoints:
                points = np.array([(*point.pt, np.radians(point.angle)) for point in keypoints], np.float32)
                shares = histograms / histograms.sum(axis=1, keepdims=True).clip(min=1)
                descriptors = np.rint(255 * np.sqrt(shares)).astype(np.uint8)
        # SIFT keeps a few more where the weakest are tied.
        return cls(
            grey, points[:MOST_KEYPOINTS], descriptors[:MOST_KEYPOINTS], thumbnail_of(full_grey), max(image.size)
        )

    def write(self, file: BinaryIO) -> None:
        """Append the sketch to a file that `Sketches` can read."""
        record = np.zeros((), _RECORD)
        height, width = self.grey.shape
        record["count"] = len(self.points)
        record["descriptors"][: len(self.points)] = self.descriptors
        record["points"][: len(self.points)] = self.points
        record["shape"] = height, width
        record["grey"][:height, :width] = self.grey
        record["full_side"] = self.full_side
        record["thumbnail"] = self.thumbnail
        file.write(record.tobytes())


class Sketches:
    """The sketches in an open file. Each is read when it is asked for, so that memory stays small."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._count = file.seek(0, 2) // _RECORD.itemsize
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, image: int) -> Sketch:
        with self._lock:
            self._file.seek(int(image) * _RECORD.itemsize)
            content = self._file.read(_RECORD.itemsize)
        record = np.frombuffer(content, _RECORD)[0]
        count = record["count"]
        height, width = record["shape"]
        grey = record["grey"][:height, :width]
        return Sketch(
            grey, record["points"][:count], record["descriptors"][:count], record["thumbnail"], int(record["full_side"])
        )


def equalized(grey: np.ndarray) -> np.ndarray:
    """Return a grey image with its local contrast evened out, so that faint skin has keypoints too."""
    return cv2.createCLAHE(clipLimit=2, tileGridSize=(4, 4)).apply(np.ascontiguousarray(grey))
