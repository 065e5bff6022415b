"""A YAML file of settings → plain values."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from kacim.config.settings import find_spec
from kacim.plumbing.errors import UserError

MAX_SIZE = 100_000  # characters, with every alias written out
_MOST_BRACKETS = 50
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # YAML 1.1 takes 1e-3 for text


class _Loader(yaml.SafeLoader):
    def fetch_flow_collection_start(self, kind: Any) -> None:
        if self.flow_level > _MOST_BRACKETS:  # the scanner would take seconds to reach Python's own limit
            raise RecursionError
        super().fetch_flow_collection_start(kind)


def read_yaml(path: Path) -> dict[str, Any]:
    """Flags' values and arms' names stay text, or the class 007 would become 7, and the arm `no` False."""
    try:
        _require_small(path.stat().st_size)
        loader = _Loader(path.read_bytes())
        if (root := loader.get_single_node()) is None or root.tag.endswith(":null"):
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise UserError("it must hold lines of `key: value`, such as `epochs: 3`.")
        _check(root)
        return dict(_value(loader, root, ()))
    except UserError:
        raise
    except RecursionError:
        raise UserError("it is nested too deeply. Write each setting as `key: value`.") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"it is not valid YAML: {' '.join(str(error).split())}") from None


def _require_small(size: int) -> None:
    if size > MAX_SIZE:
        raise UserError(f"with its aliases written out it passes the limit of {MAX_SIZE:,} characters. Shorten it.")


def _check(root: yaml.Node) -> None:
    waiting, size = [root], 0
    while waiting:
        node = waiting.pop()
        _require_small(size := size + 1 + len(node.value))
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            waiting += [each for pair in node.value for each in pair]
            keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<")
            if twice := [key for key in keys if keys[key] > 1]:
                raise UserError(f"it gives {twice[0]} twice. Keep one.")


def _value(loader: yaml.SafeLoader, node: yaml.Node, keys: tuple[str, ...]) -> Any:
    """`keys` lead from the top to `node`."""
    if isinstance(node, yaml.SequenceNode):
        return [_value(loader, each, keys) for each in node.value]
    if isinstance(node, yaml.MappingNode):
        loader.flatten_mapping(node)
        pairs = {loader.construct_object(key): value for key, value in node.value}
        return {key: _value(loader, value, (*keys, str(key).lower())) for key, value in pairs.items()}
    is_text = keys in (("extends",), ("arms", "name")) or find_spec(keys[0]).parse
    if is_text and not node.tag.endswith(":null"):
        return node.value
    if "options" in keys and isinstance(node, yaml.ScalarNode) and not node.style and _EXPONENT.fullmatch(node.value):
        return float(node.value)
    return loader.construct_object(node)
