"""A YAML file of settings → plain values."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from kacim.config.settings import find_spec
from kacim.plumbing.errors import UserError, short_cause

MAX_SIZE = 100_000  # characters, with every alias written out
_MOST_BRACKETS = 50
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # YAML 1.1 takes 1e-3 for text


class _Loader(yaml.SafeLoader):
    """A loader that gives up early on deeply nested brackets, where reaching Python's own limit would take seconds."""

    def fetch_flow_collection_start(self, kind: Any) -> None:
        if self.flow_level > _MOST_BRACKETS:
            raise RecursionError
        super().fetch_flow_collection_start(kind)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the keys and values of a file of settings.

    The values of flags and the names of arms stay text. Otherwise the class 007 would become 7, and the arm `no` False.
    """
    try:
        _require_small(path.stat().st_size)
        loader = _Loader(path.read_bytes())
        root = loader.get_single_node()
        if root is None or _is_null(root):
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise UserError("it must hold lines of `key: value`, such as `epochs: 3`.")
        _check_nodes(root)
        return dict(_value_of(loader, root, keys=()))
    except UserError:
        raise
    except RecursionError:
        raise UserError("it is nested too deeply. Write each setting as `key: value`.") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"it is not valid YAML: {short_cause(error)}") from None


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _require_small(size: int) -> None:
    if size > MAX_SIZE:
        raise UserError(f"with its aliases written out it passes the limit of {MAX_SIZE:,} characters. Shorten it.")


def _check_nodes(root: yaml.Node) -> None:
    """Refuse a document that repeats a key, or that grows too large once its aliases are written out."""
    size = 0
    waiting = [root]
    while waiting:
        node = waiting.pop()
        size += 1 + len(node.value)  # a scalar's characters, or a collection's items
        _require_small(size)
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            _require_distinct_keys(node)
            for key, value in node.value:
                waiting += [key, value]


def _require_distinct_keys(mapping: yaml.MappingNode) -> None:
    counts = Counter(key.value for key, _ in mapping.value if isinstance(key, yaml.ScalarNode))
    for key, count in counts.items():
        if count > 1 and key != "<<":  # YAML's merge key may repeat
            raise UserError(f"it gives {key} twice. Keep one.")


def _value_of(loader: yaml.SafeLoader, node: yaml.Node, keys: tuple[str, ...]) -> Any:
    """Return a node as Python values. `keys` are those that lead to it from the top of the file, in lower case."""
    if isinstance(node, yaml.SequenceNode):
        return [_value_of(loader, item, keys) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        loader.flatten_mapping(node)  # this carries out the merge keys
        children = {loader.construct_object(key): child for key, child in node.value}
        return {key: _value_of(loader, child, (*keys, str(key).lower())) for key, child in children.items()}
    if _stays_text(keys) and not _is_null(node):
        return node.value
    is_unquoted = isinstance(node, yaml.ScalarNode) and not node.style
    if "options" in keys and is_unquoted and _EXPONENT.fullmatch(node.value):
        return float(node.value)
    return loader.construct_object(node)


def _stays_text(keys: tuple[str, ...]) -> bool:
    """Return whether the value under `keys` is a name, or belongs to a setting with a parser of its own."""
    return keys in (("extends",), ("arms", "name")) or find_spec(keys[0]).parse is not None
