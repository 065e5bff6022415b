"""Settings from defaults, YAML files, presets and keywords."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from kacim.config.fields import with_home
from kacim.config.named_sources import source_defaults
from kacim.config.settings import ADAPTED, NEED_IMAGES, SPECS, TUNING_LAMBDAS, Settings, checked, pooling_settings
from kacim.config.yaml_file import read_yaml
from kacim.plumbing.errors import UserError, short_list, suggestion

log = logging.getLogger(__name__)

# The settings that `kacim fit` takes. It chooses the split itself, and makes one model.
FIT_SETTINGS = (
    *(name for name, spec in SPECS.items() if spec.section in ("data", "recipe", "hardware") and name != "data"),
    *("lambdas", "regularizers", "seed", "split", "test_data", "split_column", "nuisance"),
)
FIT_DEFAULTS: dict[str, Any] = {"lambdas": (0.0,)}
# Its recipe, unless the encoder is to be fine-tuned. The data decide its length and its ridge.
FIT_RECIPE: dict[str, Any] = {
    "freeze": True,
    "image_size": 96,
    "head": "linear",
    "schedule": "one-cycle",
    "epochs": 4,
    "batch_size": 64,
    "lr": 0.003,
}


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """Return the defaults, overridden by the YAML file or preset `config`, and then by `overrides`.

    The keywords are the flags of `kacim train`. For λ the keyword is `lam` or `lambdas`.
    """
    return _settings_from(config, _read_config(_find_config(config)) if config else {}, checked(overrides))


def load_fit_settings(source: Any, config: str | Path | None = None, **overrides: Any) -> Settings:
    """Return the settings of `kacim fit`, whose own defaults lie below the `config` and the `overrides`.

    A config that is, or extends, a preset, or that augments images, has a whole recipe, which is used as in a study.
    """
    from_keywords = checked(overrides)
    from_config = _read_config(_find_config(config)) if config else {}
    refused = [SPECS[name].key for name in from_keywords if name not in FIT_SETTINGS]
    refused += [SPECS[name].key for name in from_config if name not in (*FIT_SETTINGS, "data", "runs", "out")]
    if (from_config | from_keywords).get("split") == "image":
        refused.append("a split by image")
    if refused:
        raise UserError(f"kacim fit makes one model and splits by group, so it can't take {short_list(refused)}.")
    if isinstance(source, str) and not source:
        raise UserError("kacim fit needs labelled images. Give a folder, an archive or a table.")

    has_recipe = config and (_is_from_preset(_find_config(config)) or not from_config.keys().isdisjoint(NEED_IMAGES))
    if has_recipe:
        recipe = {}
    elif (from_config | from_keywords).get("freeze", True):
        recipe = FIT_RECIPE
    else:
        recipe = _read_config(presets()["tuned"])
    settings = _settings_from(config, FIT_DEFAULTS | recipe | from_config, from_keywords | checked({"data": source}))
    if recipe is FIT_RECIPE and "ridge" not in from_config | from_keywords:
        return replace(settings, adapt=(*settings.adapt, "ridge"))
    return settings


def _settings_from(config: str | Path | None, from_config: dict[str, Any], from_keywords: dict[str, Any]) -> Settings:
    if from_keywords.get("freeze"):
        unused = [name for name in NEED_IMAGES if name in from_config and name not in from_keywords]
        if unused:
            message = "Note:     --freeze encodes each image once, so %s of %s can't act."
            log.warning(message, short_list(unused), config)
        from_config = {name: value for name, value in from_config.items() if name not in unused}

    chosen = from_config | from_keywords
    if "adapt" not in from_keywords:
        chosen["adapt"] = tuple(name for name in from_config.get("adapt", ADAPTED) if name not in from_keywords)
    chosen_lambdas = chosen.get("lambdas", ())
    if chosen.get("tune") and len(chosen_lambdas) < 2:
        chosen["lambdas"] = tuple(sorted({*TUNING_LAMBDAS, *chosen_lambdas}))
    defaults = source_defaults(chosen.pop("data", None)) | _implied_defaults(chosen)
    if defaults["data"] == "demo":  # it has a recipe of its own
        chosen["adapt"] = ()
    return Settings(**(defaults | chosen))


def _implied_defaults(chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that follow from the settings that the user chose."""
    defaults: dict[str, Any] = {}
    if not chosen.keys().isdisjoint(pooling_settings(chosen.get("explore", False))):  # even with its default value
        defaults["pool_sides"] = True
    if chosen.get("split") == "image":
        if chosen.get("group_copies"):
            raise UserError("--split image ignores groups, so --group-copies can't act. Give one of them.")
        defaults["group_copies"] = False
    trains_final_model = chosen.get("test_fraction") == 0 and not chosen.get("test_data")
    if trains_final_model:
        defaults.update(runs=1, save_models=True)
    if chosen.get("folds"):
        defaults["runs"] = chosen["folds"]
    elif chosen.get("leave_out"):
        defaults["runs"] = None  # the plan counts the values to leave out

    # A user who lists arms, or asks for a remedy and gives no λ, gets no arm of the default regulariser.
    has_remedy = chosen.get("remedy", "none") != "none"
    if "arms" in chosen or (has_remedy and "lambdas" not in chosen):
        defaults["regularizers"] = ()
    return defaults


def presets() -> dict[str, Path]:
    """Return the file of each preset, by its name."""
    folder = Path(__file__).parents[1] / "presets"
    if not folder.is_dir():  # only a built package has that folder, which is a copy of the repository's configs/
        folder = Path(__file__).parents[3] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _find_config(config: str | Path, folder: Path = Path()) -> Path:
    """Return the file that `config` names, counted from `folder`, or else the preset of that name."""
    path = folder / with_home(str(config))
    if path.is_file():
        return path
    name = str(config)
    if name not in presets():
        raise UserError(f"--config {config} is neither a file nor a preset. {suggestion(name, presets())}")
    return presets()[name]


def _is_preset(path: Path) -> bool:
    return any(path.samefile(preset) for preset in presets().values())


def _is_from_preset(path: Path) -> bool:
    """Return whether a config is a preset, or extends one."""
    parent = read_yaml(path).get("extends")
    return _is_preset(path) or bool(parent and _is_from_preset(_find_config(str(parent), path.parent)))


def _read_config(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return a file's settings, over those of the file or preset that it `extends`.

    `children` are the files that extend this one, by which a circle is noticed.
    """
    if path.resolve() in children:
        raise UserError(f"{path} extends itself. Remove one `extends`.")
    try:
        values = read_yaml(path)
        inherited = {}
        if parent := values.pop("extends", None):
            parent_path = _find_config(str(parent), path.parent)
            inherited = _read_config(parent_path, (*children, path.resolve()))
        values = checked(values)
        if not _is_preset(path):  # its values are the user's own
            inherited["adapt"] = [name for name in inherited.get("adapt", ADAPTED) if name not in values]
        return inherited | values
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
