"""Sets as hubs save them: Parquet files with the images inside, and WebDataset's labels in .cls files."""

import json
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from kacim.data.sources.columns import LABEL_COLUMNS
from kacim.plumbing.errors import UserError, require_extra, short_cause, short_list
from kacim.tables.reading import Table
from kacim.tables.roles import IMAGE_SUFFIXES
from kacim.tables.spelling import column_key
from kacim.tables.writing import csv_text

_ROWS_AT_ONCE = 64
_BYTES_A_READ = 1 << 20
_LONGEST_STEM = 100


def holds_images(file: Path) -> bool:
    """Return whether a file is Parquet, with images inside. One that can't be opened is refused."""
    return file.suffix.lower() == ".parquet" and _image_column(_opened(file), file) is not None


def unpack_parquet(source: Path, folder: Path) -> None:
    """Write each row's image into `folder`, beside a table with the other columns, as an image folder of a hub has."""
    parquet = _opened(source)
    import pyarrow

    image_column = _image_column(parquet, source)
    schema = parquet.schema_arrow
    is_plain = {
        field.name: not (pyarrow.types.is_nested(field.type) or "binary" in str(field.type)) for field in schema
    }
    columns = [name for name in schema.names if is_plain[name] and column_key(name) != "path"]
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    class_names = {
        name: dict(enumerate(features[name]["names"])) for name in columns if "names" in features.get(name, ())
    }
    has_usual_label = any(column_key(name) in LABEL_COLUMNS for name in columns)
    also_as_label = list(class_names) if len(class_names) == 1 and not has_usual_label else []

    rows: list[list[Any]] = []
    for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[image_column, *columns]):
        for cells in batch.to_pylist():
            image = cells[image_column] if isinstance(cells[image_column], dict) else {"bytes": cells[image_column]}
            name = _file_name(len(rows), image.get("path") or "")
            (folder / name).write_bytes(image["bytes"] or b"")
            cells |= {column: names.get(cells[column]) for column, names in class_names.items()}  # −1 is no label
            rows.append([name, *(cells[column] for column in columns + also_as_label)])
    header = ["path", *columns, *(["label"] if also_as_label else [])]
    (folder / "metadata.csv").write_text(csv_text(header, rows), "utf-8")


def _opened(file: Path) -> Any:
    require_extra("parquet", "pyarrow")
    from pyarrow import parquet

    try:
        return parquet.ParquetFile(file, buffer_size=_BYTES_A_READ)
    except (OSError, ValueError) as error:
        raise UserError(f"{file} can't be read as Parquet ({short_cause(error)}). Download it again.") from None


def _image_column(parquet: Any, file: Path) -> str | None:
    """Return the column that has images' bytes. Of several, it is the one called image."""
    columns = []
    for field in parquet.schema_arrow:
        is_called_image = column_key(field.name) in ("image", "img")
        if "bytes: binary" in str(field.type).replace("large_", "") and str(field.type).startswith("struct"):
            first_rows = next(parquet.iter_batches(_ROWS_AT_ONCE, columns=[field.name]), None)
            if not first_rows or not any(cell and cell["bytes"] for cell in first_rows[0].to_pylist()):
                continue  # the column only names files
        elif not (is_called_image and str(field.type).endswith("binary")):
            continue
        if is_called_image:
            return str(field.name)
        columns.append(field.name)
    if len(columns) > 1:
        raise UserError(f"{file} has several columns of images: {short_list(columns)}. Call the one to use image.")
    return columns[0] if columns else None


def _file_name(row: int, original: str) -> str:
    """Return a safe name that keeps the original path's words, as they may hold an id. The suffix may be wrong."""
    path = PurePosixPath(original)
    stem = re.sub(r"[^\w-]+", "_", original.removesuffix(path.suffix))[-_LONGEST_STEM:]
    suffix = path.suffix if path.suffix.lower() in IMAGE_SUFFIXES else ".png"
    return f"{row:06}-{stem}".rstrip("-") + suffix


def table_of_cls_files(files: Mapping[str, Path], images: Mapping[str, Path]) -> Table | None:
    """Return the labels of WebDataset's images, or None if they have no .cls file. A sample's images are one group.

    An image's label is in the file that has its stem, or else its name up to the first dot.
    """

    def sample_of(name: str) -> str:
        folder, file_name = posixpath.split(name)
        return posixpath.join(folder, file_name.partition(".")[0])

    labels = {name.removesuffix(".cls"): file for name, file in files.items() if name.endswith(".cls")}
    label_files = [labels.get(name.rpartition(".")[0]) or labels.get(sample_of(name)) for name in images if labels]
    if not any(label_files):
        return None
    frame = pd.DataFrame({"path": list(images)})
    frame["label"] = [file.read_text("utf-8", "replace").strip() if file else "" for file in label_files]
    if (samples := frame["path"].map(sample_of)).duplicated().any():
        frame["group_id"] = samples
    return Table.from_frame(frame, "(.cls files)")
