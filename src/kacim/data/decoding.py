"""Opening a manifest's images: each file is hashed, and each distinct one is decoded once for its pixels and traits."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kacim.config.settings import SourceSettings
from kacim.data.formats.decoder import may_be_deep, peak_of
from kacim.data.formats.depth import UNKNOWN_DEPTH, Depth
from kacim.data.manifest import Entry, Manifest
from kacim.data.pixels import PixelCache, content_hash
from kacim.data.traits import Traits, load_traits, past_the_limit
from kacim.plumbing import atomic
from kacim.plumbing.caches import cached_folder
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.process import in_parallel

SMALL_SIDE = 16  # pixels that are enough to check an image
_DIGEST_DIGITS = 32
_FILES_A_TASK = 32
_MOST_PROBLEMS_LISTED = 200


class Decoded(NamedTuple):
    """The usable images of a manifest, in its order."""

    entries: list[Entry]
    skipped: dict[str, str]  # each other image → why it can't be used
    cache: PixelCache
    traits: Traits | None  # of the entries, if they were wanted and the images are not too many
    depth: Depth  # of the files that have more than 8 bits


def digest_of(file: Path) -> str | OSError:
    """Return a hash of the file's bytes, or the error that kept it from being read."""
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:_DIGEST_DIGITS]
    except OSError as error:
        return error


def digests_of(files: Sequence[Path]) -> Iterator[str | OSError]:
    """Yield `digest_of` each file. A task takes many, since a small file is hashed sooner than a thread gets a task."""
    tasks = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    for digests in in_parallel(lambda task: list(map(digest_of, task)), tasks, "Reading images"):
        yield from digests


def hash_files(manifest: Manifest) -> Manifest:
    """Give each entry its `digest`, move those whose files can't be read to the problems, and return the manifest."""
    digests = digests_of([entry.file for entry in manifest.entries])
    for entry, digest in zip(manifest.entries, digests, strict=True):
        if isinstance(digest, OSError):
            manifest.problems[entry.name] = f"can't be read ({digest.strerror})"
        else:
            entry.digest = digest
    manifest.entries = [entry for entry in manifest.entries if entry.digest]
    return manifest


def decode_manifest(
    manifest: Manifest, settings: SourceSettings, size: int = SMALL_SIDE, with_traits: bool = False
) -> Decoded:
    """Decode the hashed images into the cache, `size` pixels a side. An unusable one is refused, or else skipped."""
    files = dict(sorted((entry.digest, entry.file) for entry in manifest.entries))
    cache_dir = Path(settings.cache_dir)
    depth = _depth_of(manifest, _peaks(files, cache_dir), settings.bit_depth)
    traits = None
    if with_traits and files and not past_the_limit(len(manifest.entries)):
        traits = load_traits(files, size, depth, cache_dir)
    cache = PixelCache(files, size, depth, cache_dir)

    entries = [entry for entry in manifest.entries if entry.digest not in cache.problems]
    undecodable = {
        entry.name: cache.problems[entry.digest] for entry in manifest.entries if entry.digest in cache.problems
    }
    problems = dict(sorted((manifest.problems | undecodable).items()))
    if problems and not (settings.skip_bad and entries):
        listed = short_list((f"{name}: {reason}" for name, reason in problems.items()), _MOST_PROBLEMS_LISTED, "\n  ")
        remedy = "Mend them, or leave them out with --skip-bad" if entries else "None is left"
        raise UserError(f"Images that can't be used: {len(problems)}. {remedy}.\n  {listed}")
    return Decoded(entries, problems, cache, traits and traits[[cache.slots[entry.digest] for entry in entries]], depth)


def _peaks(files: Mapping[str, Path], cache_dir: Path) -> dict[str, int]:
    """Return the brightest pixel of each file that has more than 8 bits, by its digest."""
    files = {digest: file for digest, file in files.items() if may_be_deep(file)}
    if not files:
        return {}

    def write(folder: Path) -> None:
        peaks = zip(files, in_parallel(peak_of, list(files.values()), "Finding the depth"), strict=True)
        atomic.write_json(folder / "peaks.json", {digest: peak for digest, peak in peaks if peak is not None})

    folder = cached_folder(cache_dir / f"peaks-{content_hash(files)}", write)
    return dict(json.loads((folder / "peaks.json").read_bytes()))


def _depth_of(manifest: Manifest, peaks: Mapping[str, int], given_bits: int | None) -> Depth:
    """Return the one scale of the deep files, note it, and refuse a file that it does not suit.

    The images of --test-data have no say in it, just as those that a saved model is given have none.
    """
    deep = [entry for entry in manifest.entries if entry.digest in peaks]
    if not deep:
        return UNKNOWN_DEPTH
    own_peaks = [peaks[entry.digest] for entry in deep if not entry.fixed_test]
    depth = Depth.holding(max(own_peaks)) if own_peaks else UNKNOWN_DEPTH
    if given_bits:
        depth = Depth(given_bits, is_given=True)
    for entry in deep:
        depth.require_fit(peaks[entry.digest], entry.name)
    scale = f"{depth.white.bit_length()} bits, on which {depth.white} is white"
    manifest.notes.facts.append(f"Files of more than 8 bits: {len(deep)}. They are read on one scale of {scale}.")
    return depth
