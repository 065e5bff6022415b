"""What is costly, and shared by the runs of a study."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kacim.config.settings import DataSettings, ModelSettings
from kacim.data.splits import Split, make_split
from kacim.data.store import ImageStore
from kacim.training.encoder import EncoderSource
from kacim.training.hardware import Hardware


@dataclass(frozen=True)
class Workspace:
    data: DataSettings
    store: ImageStore  # the catalog, and the pixels on the device
    encoder: EncoderSource  # the starting weights
    hardware: Hardware

    @classmethod
    def open(cls, data: DataSettings, model: ModelSettings, hardware: Hardware) -> Self:
        encoder = EncoderSource(model.encoder, model.weights, data.image_size)  # a wrong name is refused first
        return cls(data, ImageStore(data), encoder, hardware)

    def split(self, seed: int) -> Split:
        return make_split(self.store.catalog, self.data, seed)

    def identity(self) -> dict[str, str | None]:
        """What the names of the encoder and the sources stand for."""
        catalog = self.store.catalog
        tested = np.flatnonzero(catalog.fixed_test)
        return {
            "encoder": self.encoder.name,
            "weights": self.encoder.weights_identity(),
            "data": catalog.fingerprint(np.flatnonzero(~catalog.fixed_test)),
            "test_data": catalog.fingerprint(tested) if len(tested) else None,
        }
