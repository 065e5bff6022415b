"""Deep files and DICOM. docs/methods/performance.md has the figures.

python benchmarks/scans.py samples
python benchmarks/scans.py speed SCRATCH
python benchmarks/scans.py memory SCRATCH
python benchmarks/scans.py formats SCRATCH --xrays labels.csv
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import machine
import numpy as np
import pandas as pd
import pydicom
from PIL import Image
from pydicom import pixels

import kacim
from kacim.config import load_settings
from kacim.data.catalog import load_data
from kacim.data.formats.decoder import open_image
from kacim.data.formats.header import BadImage
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import in_parallel


def write_scan(path: Path, grey: np.ndarray, patient: str) -> None:
    """Write 8-bit pixels as a 12-bit scan whose rescaling and window give them back."""
    scan = pydicom.Dataset()
    scan.set_pixel_data(1000 + 4 * grey.astype(np.uint16), "MONOCHROME2", 12)
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.PatientID = patient
    scan.RescaleSlope, scan.RescaleIntercept = 1, -1000
    scan.WindowCenter, scan.WindowWidth = 510.5, 1021
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)


def by_pydicom(file: Path) -> np.ndarray:
    """Return a single frame from 0 to 255, by pydicom's functions on all its pixels."""
    scan = pydicom.dcmread(file, force=True)
    values = scan.pixel_array
    if values.ndim > 2 + (scan.SamplesPerPixel > 1):
        raise ValueError("several frames")
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, scan)
        return 255.0 * colours / np.iinfo(colours.dtype).max
    if scan.SamplesPerPixel > 1:
        return 255.0 * values / (2**scan.BitsStored - 1)
    values = pixels.apply_voi_lut(pixels.apply_modality_lut(values, scan), scan).astype(float)
    ends = pixels.apply_windowing(np.array([-1e9, 1e9]), scan) if "WindowCenter" in scan else values
    grey = 255 * (values - ends.min()) / (np.ptp(ends) or 1)
    return 255 - grey if scan.PhotometricInterpretation == "MONOCHROME1" else grey


def samples(_: argparse.Namespace) -> None:
    """Compare the decoder with pydicom on the files that come with it."""
    outcomes = Counter()
    for file in sorted(path for path in (Path(pydicom.__file__).parent / "data").rglob("*") if path.is_file()):
        if file.suffix not in ("", ".dcm"):
            continue
        try:
            expected = by_pydicom(file)
        except Exception:
            expected = None
        try:
            with open_image(file) as image:
                if expected is None:
                    outcome = f"{file.name}: read, though pydicom alone does not"
                else:
                    outcome = f"within {np.ceil(np.abs(np.asarray(image) - expected).max()):.0f} grey levels"
        except (BadImage, UserError) as reason:
            outcome = f"refused: {reason}" if expected is None else f"{file.name}: WRONGLY REFUSED, {reason}"
        outcomes[outcome] += 1
    for outcome, count in outcomes.most_common():
        print(count, outcome)


def cache(source: Path) -> None:
    with tempfile.TemporaryDirectory() as cache_dir:
        load_data(load_settings(data=str(source), group_copies=False, cache_dir=cache_dir))


def speed(args: argparse.Namespace) -> None:
    """Time the cache of 1000 scans of 2000 × 2000 pixels, against pydicom alone on the same cores."""
    source = args.scratch / "large-scans"
    files = [source / ("benign", "malignant")[number % 2] / f"IM{number}" for number in range(1000)]
    grey = np.random.default_rng(0).integers(256, size=(2000, 2000), dtype=np.uint8)
    for number, file in enumerate(files):
        if not file.exists():
            write_scan(file, np.roll(grey, number), f"P{number // 2}")

    def window(file: Path) -> None:
        scan = pydicom.dcmread(file)
        pixels.apply_voi_lut(pixels.apply_modality_lut(scan.pixel_array, scan), scan)

    for name, work in 2 * [
        ("pydicom", lambda: list(in_parallel(window, files, None))),
        ("kacim", lambda: cache(source)),
    ]:
        start = time.perf_counter()
        work()
        print(f"{name}: {time.perf_counter() - start:.1f} s")


def memory(args: argparse.Namespace) -> None:
    """Give the peak memory of `kacim data` on six 16-bit files of 63 megapixels."""
    ramp = np.add.outer(np.arange(7000, dtype=np.uint16), np.arange(9000, dtype=np.uint16)) * 4
    for number in range(6):
        file = args.scratch / "huge" / ("benign", "malignant")[number % 2] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(ramp + number).save(file, compress_level=1)
    with tempfile.TemporaryDirectory() as cache_dir:
        subprocess.run(
            [sys.executable, "-m", "kacim", "data", args.scratch / "huge", "--cache-dir", cache_dir], check=True
        )
    print(f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB")


def formats(args: argparse.Namespace) -> None:
    """Save the X-rays in three ways, train on each with one split, and predict each with each model."""
    table = pd.read_csv(args.xrays, dtype=str)
    table["patient_id"] = table["patient_id"].fillna(table["path"])
    table["split"] = np.where(pd.factorize(table["patient_id"])[0] % 2, "test", "train")
    writers = {
        "png8": lambda file, grey, _: Image.fromarray(grey).save(file, "PNG"),
        "png12": lambda file, grey, _: Image.fromarray(np.rint(grey * (4095 / 255)).astype(np.uint16)).save(
            file, "PNG"
        ),
        "dicom": write_scan,
    }
    for name, write in writers.items():
        (args.scratch / name).mkdir(parents=True, exist_ok=True)
        files = [f"{name}/{row}.{'dcm' if name == 'dicom' else 'png'}" for row in table.index]
        for file, row in zip(files, table.itertuples(), strict=True):
            write(
                args.scratch / file, np.asarray(Image.open(args.xrays.parent / row.path).convert("L")), row.patient_id
            )
        table.assign(path=files).to_csv(args.scratch / f"{name}.csv", index=False)

    tested = table.index[table["split"] == "test"][:64]
    for name in writers:
        settings = {"image_size": 96, "lam": 0, "runs": 5, "save_models": True, "cache_dir": args.scratch / "cache"}
        study = kacim.run_study(
            "frozen", data=args.scratch / f"{name}.csv", out=args.scratch / f"{name}-out", **settings
        )
        model = kacim.load_model(study.path / "runs/baseline-seed0")
        predictions = []
        for other in writers:
            paths = pd.read_csv(args.scratch / f"{other}.csv")["path"][tested]
            bit_depth = None if name == "png12" else 12  # the other models have seen no deep file
            images = [model.preprocess(args.scratch / path, bit_depth)[None] for path in paths]
            predictions.append(np.concatenate([model(image).detach() for image in images]))
        gap = np.ptp(predictions, axis=0).max()
        print(f"{name}: AUROC {100 * study.runs['auroc'].mean():.2f}; its predictions of the three differ by {gap:.1g}")


def main() -> None:
    parts = {part.__name__: part for part in (samples, speed, memory, formats)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("scratch", nargs="?", type=Path, help="a folder for the files that it makes, up to 8 GB")
    parser.add_argument("--xrays", type=Path, help="a table with the columns path, label and patient_id")
    args = parser.parse_args()
    print(machine.describe())
    parts[args.part](args)


if __name__ == "__main__":
    main()
