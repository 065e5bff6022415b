"""A saved model as one ONNX file, which is checked against the model before it is kept."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxscript import ir
from torch import Tensor
from torch.nn import functional

import kacim
from kacim.inference.model import SavedModel
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.training.architecture import short_cause

INPUT = "images"
OUTPUT = "probabilities"

_TOLERANCE = 1e-4
# A model is often certain of a made-up image, and then a wrong file would be within `_TOLERANCE` too. So small
# probabilities must also agree in proportion, down to where float32 ends.
_RELATIVE_TOLERANCE = 0.05
_NEGLIGIBLE = 1e-30

_TRACED_BATCH_SIZE = 2  # torch would take a size of 1 for fixed
_CHECKED_BATCH_SIZES = (1, 3)
_BLOTCHES_A_SIDE = 6
_LARGEST_FILE_BYTES = 2**31  # a limit of the protocol buffer that an ONNX file is
_EXPORTER_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")
_ONLY_ERRORS = 3  # as ONNX Runtime numbers its levels of logging


def export(model: SavedModel, out: Path) -> float:
    """Write the model to `out`, and return the largest gap between its probabilities and those of ONNX Runtime."""
    refusal = f"The encoder {model.card.encoder} can't be exported to ONNX"
    remedy = f"{out} is not written. Hand over the .safetensors file, or train with another --encoder."
    if sum(values.nbytes for values in model.state_dict().values()) >= _LARGEST_FILE_BYTES:
        raise UserError(f"{refusal}, because one such file holds at most 2 GB. {remedy}")

    batches = _made_up_images(model.image_size).split(list(_CHECKED_BATCH_SIZES))
    try:
        content = _onnx_bytes(model)
        exported = _runtime_probabilities(content, batches)
    except Exception as error:  # the exporter and the runtime raise errors of many kinds
        raise UserError(f"{refusal} ({short_cause(_root_cause(error))}). {remedy}") from None

    with torch.inference_mode():
        expected = torch.cat([model(images) for images in batches]).numpy()
    largest_gap = float(np.abs(exported - expected).max())
    agree_in_proportion = np.allclose(exported, expected, rtol=_RELATIVE_TOLERANCE, atol=_NEGLIGIBLE)
    if not (largest_gap <= _TOLERANCE and agree_in_proportion):
        raise UserError(f"{refusal}: ONNX Runtime gives other probabilities, by up to {largest_gap:.1g}. {remedy}")
    atomic.write_bytes(out, content)
    return largest_gap


def _onnx_bytes(model: SavedModel) -> bytes:
    """Return the content of the ONNX file, with its weights and its metadata."""
    example = torch.zeros(_TRACED_BATCH_SIZE, 3, model.image_size, model.image_size)
    with _quiet_exporter():
        program: Any = torch.onnx.export(
            model,
            (example,),
            dynamo=True,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )

    onnx_model = program.model
    for node in onnx_model.graph.all_nodes():
        node.metadata_props.clear()  # it has stack traces, with paths on the exporting machine
    onnx_model.doc_string = (
        f"An image classifier from kacim {kacim.__version__}. Research software, not a medical device. It maps RGB "
        "images (n, 3, image_size, image_size) from 0 to 1 to probabilities (n, classes)."
    )
    onnx_model.metadata_props["classes"] = json.dumps(model.classes)
    onnx_model.metadata_props["image_size"] = str(model.image_size)
    if model.threshold is not None:
        onnx_model.metadata_props["threshold"] = repr(model.threshold)
    return bytes(ir.to_proto(onnx_model).SerializeToString())


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the exporter's warnings about its own insides. The check afterwards tells whether the file is right."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _EXPORTER_LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _made_up_images(size: int) -> Tensor:
    """Return images (n, 3, size, size) of smooth blotches, which are nearer to photographs than noise is."""
    shape = (sum(_CHECKED_BATCH_SIZES), 3, _BLOTCHES_A_SIDE, _BLOTCHES_A_SIDE)
    blotches = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    return functional.interpolate(blotches, size, mode="bilinear")


def _runtime_probabilities(content: bytes, batches: tuple[Tensor, ...]) -> np.ndarray:
    """Return ONNX Runtime's probabilities (n, classes) for the images of all batches."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_ERRORS
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run([OUTPUT], {INPUT: images.numpy()})[0] for images in batches])


def _root_cause(error: Exception) -> Exception:
    """Return the first error of a chain. The exporter wraps it in pages of advice for torch's developers."""
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    return error
