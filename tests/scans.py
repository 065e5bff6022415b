"""Files as scanners and hubs save them."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pydicom
from PIL import Image
from pyarrow import parquet


def grey(seed=0, low=0, high=256, shape=(24, 32)):
    return np.random.default_rng(seed).integers(low, high, shape).astype(np.uint8)


def in_bits(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def write_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_dicom(path, stored, photometric="MONOCHROME2", bits=12, **tags):
    scan = pydicom.Dataset()
    scan.set_pixel_data(stored, photometric, bits)
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    for name, value in tags.items():
        setattr(scan, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def write_scan(path, pixels, **tags):
    """A 12-bit scan whose rescaling and window give the 8-bit `pixels` back."""
    window = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 510.5, "WindowWidth": 1021}
    return write_dicom(path, 1000 + 4 * pixels.astype(np.uint16), **window | tags)


def png_bytes(seed):
    file = io.BytesIO()
    Image.fromarray(grey(seed)).save(file, "PNG")
    return file.getvalue()


def write_parquet(path, seeds, labels, names=None, label_column="label", **columns):
    images = [{"bytes": png_bytes(seed), "path": None} for seed in seeds]
    table = pa.table({"image": images, label_column: labels, **columns})
    if names:
        features = {label_column: {"names": names, "_type": "ClassLabel"}, "image": {"_type": "Image"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path)
    return path


def write_shard(path, seeds, label_suffix="cls"):
    """Every shard numbers its samples from 0, and a sample's label is its seed's parity."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for number, seed in enumerate(seeds):
            for suffix, content in (("png", png_bytes(seed)), (label_suffix, f"{seed % 2}\n".encode())):
                member = tarfile.TarInfo(f"{number:05}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path
