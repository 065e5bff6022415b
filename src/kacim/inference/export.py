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
from torch import Tensor, nn
from torch.nn import functional

import kacim
from kacim.inference.model import SavedModel
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_cause
from kacim.results.outputs import FileKind, require_writable

INPUT = "images"
OUTPUT = "probabilities"
UNFAMILIARITY = "unfamiliarity"
_LOGITS = "logits"

_TOLERANCE = 1e-4
# A model is often certain of a made-up image, and then a wrong file would be within `_TOLERANCE` too. So small
# probabilities must also agree in proportion, down to where float32 ends. Past that, only the logits can differ, and
# they must agree to a share of the largest one.
_RELATIVE_TOLERANCE = 0.05
_NEGLIGIBLE = 1e-30
_SHARE_OF_LARGEST = 1e-3  # the tolerance of the logits, and of the unfamiliarity

_TRACED_BATCH_SIZE = 2  # torch would take a size of 1 for fixed
_CHECKED_BATCH_SIZES = (1, 3)
_BLOTCHES_A_SIDE = 6
_LARGEST_FILE_BYTES = 2**31  # a limit of the protocol buffer that an ONNX file is
_EXPORTER_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")
_ONLY_ERRORS = 3  # as ONNX Runtime numbers its levels of logging


_SIGNATURE = "An image classifier from kacim"  # the start of the file's description
_FILE_KIND = FileKind("a model that kacim exported", ".onnx", lambda path: _SIGNATURE.encode() in path.read_bytes())


class _WithLogits(nn.Module):
    """A model with all its outputs. The last, its logits (n, views, classes), serves only the check."""

    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        logits, unfamiliarity = self.model.logits_and_unfamiliarity(images)
        outputs = {OUTPUT: self.model.probabilities_of(logits)}
        if unfamiliarity is not None:
            outputs[UNFAMILIARITY] = unfamiliarity
        return outputs | {_LOGITS: logits.transpose(0, 1)}


def export(model: SavedModel, out: Path) -> float:
    """Write the model to `out`, and return the largest gap between its probabilities and those of ONNX Runtime."""
    require_writable(out, _FILE_KIND)
    content, largest_gap = checked_onnx(model)
    atomic.write_bytes(out, content)
    return largest_gap


def checked_onnx(model: SavedModel) -> tuple[bytes, float]:
    """Return the content of the model's ONNX file, and the largest gap between its probabilities and the model's.

    A file that would give other numbers is refused.
    """
    refusal = f"The encoder {model.card.encoder} can't be exported to ONNX"
    remedy = "No ONNX file is written. Hand over the .safetensors file, or train with another --encoder."
    if sum(values.nbytes for values in model.state_dict().values()) >= _LARGEST_FILE_BYTES:
        raise UserError(f"{refusal}, because one such file holds at most 2 GB. {remedy}")

    batches = _made_up_images(model.image_size).split(list(_CHECKED_BATCH_SIZES))
    with torch.inference_mode():
        by_batch = [_WithLogits(model)(images) for images in batches]
    expected = {name: torch.cat([outputs[name] for outputs in by_batch]).numpy() for name in by_batch[0]}
    try:
        content, content_with_logits = _onnx_contents(model, list(expected))
        exported = _runtime_outputs(content_with_logits, batches) | _runtime_outputs(content, batches)
    except Exception as error:  # the exporter and the runtime raise errors of many kinds
        raise UserError(f"{refusal} ({short_cause(_root_cause(error))}). {remedy}") from None

    largest_gap = float(np.abs(exported[OUTPUT] - expected[OUTPUT]).max())
    agree_in_proportion = np.allclose(exported[OUTPUT], expected[OUTPUT], rtol=_RELATIVE_TOLERANCE, atol=_NEGLIGIBLE)
    if not (largest_gap <= _TOLERANCE and agree_in_proportion):
        raise UserError(f"{refusal}: ONNX Runtime gives other probabilities, by up to {largest_gap:.1g}. {remedy}")
    for name in expected.keys() - {OUTPUT}:
        tolerance = _SHARE_OF_LARGEST * max(1, np.abs(expected[name]).max())
        if not np.allclose(exported[name], expected[name], rtol=0, atol=tolerance):
            raise UserError(f"{refusal}: ONNX Runtime gives other {name}. {remedy}")
    return content, largest_gap


def _onnx_contents(model: SavedModel, outputs: list[str]) -> tuple[bytes, bytes]:
    """Return the content of the ONNX file, and that of the same graph with the logits as its last output."""
    example = torch.zeros(_TRACED_BATCH_SIZE, 3, model.image_size, model.image_size)
    with _quiet_exporter():
        program: Any = torch.onnx.export(
            _WithLogits(model).eval(),
            (example,),
            dynamo=True,
            input_names=[INPUT],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )

    onnx_model = program.model
    for node in onnx_model.graph.all_nodes():
        node.metadata_props.clear()  # it has stack traces, with paths on the exporting machine
    onnx_model.doc_string = (
        f"{_SIGNATURE} {kacim.__version__}. Research software, not a medical device. It maps RGB "
        "images (n, 3, image_size, image_size) from 0 to 1 to probabilities (n, classes)."
    )
    onnx_model.metadata_props["card"] = model.card_text
    onnx_model.metadata_props["classes"] = json.dumps(model.classes)
    onnx_model.metadata_props["image_size"] = str(model.image_size)
    if model.card.bit_depth is not None:
        onnx_model.metadata_props["bit_depth"] = str(model.card.bit_depth)
    if model.threshold is not None:
        onnx_model.metadata_props["threshold"] = repr(model.threshold)
    content_with_logits = ir.to_proto(onnx_model).SerializeToString()
    onnx_model.graph.outputs.pop()
    return ir.to_proto(onnx_model).SerializeToString(), content_with_logits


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


def _runtime_outputs(content: bytes, batches: tuple[Tensor, ...]) -> dict[str, np.ndarray]:
    """Return each of the file's outputs, (n, …), as ONNX Runtime computes it for the images of all batches."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_ERRORS
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    by_batch = [session.run(None, {INPUT: images.numpy()}) for images in batches]
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(np.concatenate, zip(*by_batch, strict=True)), strict=True))


def _root_cause(error: Exception) -> Exception:
    """Return the first error of a chain. The exporter wraps it in pages of advice for torch's developers."""
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    return error
