"""Settings from defaults, YAML files, presets and keywords."""

import logging
from pathlib import Path
from typing import Any

from kacim.config.fields import with_home
from kacim.config.named_sources import source_defaults
from kacim.config.settings import NEED_IMAGES, TUNING_LAMBDAS, Settings, checked, find_spec
from kacim.config.yaml_file import read_yaml
from kacim.plumbing.errors import UserError, short_list, suggestion

log = logging.getLogger(__name__)


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """Defaults, then the YAML file or preset `config`, then `overrides`. For λ the keyword is `lambdas`."""
    own, given = checked(overrides), _read_yaml(_find_config(config)) if config else {}
    if own.get("freeze") and (unused := [name for name in NEED_IMAGES if name in given and name not in own]):
        log.warning("Note:     --freeze encodes each image once, so %s of %s can't act.", short_list(unused), config)
        given = {name: value for name, value in given.items() if name not in unused}
    given |= own
    defaults = source_defaults(given.pop("data", None))
    if given.get("tune") and len(given.get("lambdas", ())) < 2:
        given["lambdas"] = tuple(sorted({*TUNING_LAMBDAS, *given.get("lambdas", ())}))
    if given.get("test_fraction") == 0 and not given.get("test_data"):
        defaults |= {"runs": 1, "save_models": True}
    if given.get("folds") or given.get("leave_out"):
        defaults |= {"runs": given.get("folds")}  # the plan counts the values to leave out
    if given.get("arms") is not None or given.get("remedy", "none") != "none":
        defaults |= {"regularizers": ("kacim",) * (given.get("arms") is None and "lambdas" in given)}
    return Settings(**defaults | given)


def presets() -> dict[str, Path]:
    packaged = Path(__file__).parents[1] / "presets"
    folder = packaged if packaged.is_dir() else Path(__file__).parents[3] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _find_config(config: str | Path, folder: Path = Path()) -> Path:
    if (path := folder / with_home(str(config))).is_file():
        return path
    name = str(config).removeprefix("configs/").removesuffix(".yaml")
    if name not in presets():
        raise UserError(f"--config {config} is neither a file nor a preset. {suggestion(name, presets())}")
    return presets()[name]


def _read_yaml(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The file's settings, over those of the file or preset that it `extends`."""
    if path.resolve() in children:
        raise UserError(f"{path} extends itself. Remove one `extends`.")
    try:
        own = read_yaml(path)
        parent = own.pop("extends", None)
        inherited = _read_yaml(_find_config(str(parent), path.parent), (*children, path.resolve())) if parent else {}
        if len({find_spec(str(key)).name for key in own}) < len(own):
            raise UserError("it gives one setting twice, in two spellings. Keep one.")
        return inherited | checked(own)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
