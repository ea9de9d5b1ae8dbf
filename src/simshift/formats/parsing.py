"""Parses YAML 1.2 or JSON into plain data. No other module parses users' text, and this one never runs code."""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from simshift.spec.capacity import MOST_NESTING, MOST_VALUES
from simshift.spec.errors import ShiftError

_TOO_DEEP = f"the file nests deeper than {MOST_NESTING} levels, or an alias contains itself; flatten it"
_TOO_MANY = f"the file expands to more than {MOST_VALUES:,} values; use fewer aliases, or split it up"
_LINE_END = re.compile(r"\r\n?|\n")
_WHOLE, _FRACTION = re.compile(r"[+-]?\d+"), re.compile(r"\d+([eE][+-]?\d+)?")


class _Constructor(SafeConstructor):
    """Builds only plain data. Text that looks like a date stays text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class UnreadableError(ShiftError):
    """The text is not plain YAML or JSON.

    Attributes:
        outline: What is known about the file. This is its top-level keys if a Python tag caused the error. Otherwise it
            is the file's text, or `None` if the text could not be decoded.
    """

    outline: Any = None


class _RepeatedKeyError(ShiftError):
    pass


def decoded(raw: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with every line ended by a line feed."""
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(_LINE_END.findall(raw[: error.start].decode(encoding, "replace"))) + 1
        raise UnreadableError(f"line {line}: the file is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    # Text pasted from a web page may have no-break spaces. They look like spaces, but YAML does not treat them so.
    return _LINE_END.sub("\n", text).replace("\N{NO-BREAK SPACE}", " ")


def parse(text: str, doubt: Callable[[str], None]) -> Any:
    """Return the data. `doubt` is called with a warning for text that is valid but may be a mistake."""
    try:
        try:
            # Try JSON first, because it allows tabs as indentation and YAML does not.
            data = json.loads(text, object_pairs_hook=_without_repeats)
        except _RepeatedKeyError:
            # The YAML parser raises the same error with a line number.
            _parse_yaml(text.replace("\t", " "), doubt)
            raise
        except ValueError:
            data = _parse_yaml(text, doubt)
        else:
            _measure(data, lambda item: list(item.values() if isinstance(item, dict) else item), (dict, list))
    except RecursionError:
        raise ShiftError(_TOO_DEEP) from None
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _RepeatedKeyError(f"found duplicate key {key!r}; remove one")
        mapping[key] = value
    return mapping


def _parse_yaml(text: str, doubt: Callable[[str], None]) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    root = None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ruamel")
            root = yaml.compose(text)
            # Check the size before building the data, because building expands merge keys.
            collections = _measure(root, _children, (MappingNode, SequenceNode))
            doubts = [message for node in collections if node.flow_style for message in _decimal_commas(node)]
            data = None if root is None else yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = str(error.problem or error.context).partition(" with value")[0]
        line = text[text.rfind("\n", 0, mark.index) + 1 :]
        has_tab = line.lstrip(" ").startswith("\t") or "'\\t'" in problem
        hint = "; indent with spaces, not tabs" if has_tab else "; remove one" * ("duplicate key" in problem)
        unreadable = UnreadableError(f"line {mark.line + 1}: not valid YAML or JSON: {problem}{hint}")
        # Files dumped by Isaac Lab have Python tags. The tagged objects are never built here.
        has_tags = isinstance(root, MappingNode) and "yaml.org,2002:python/" in problem
        unreadable.outline = _top_level_keys(root) if has_tags else text
        raise unreadable from None
    except ShiftError:
        raise
    except (YAMLError, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ShiftError(f"not valid YAML or JSON: {str(error).partition(chr(10))[0]}") from None
    for message in doubts:
        doubt(message)
    return data


def _top_level_keys(root: Any) -> dict[str, None]:
    return {key.value: None for key, _ in root.value if isinstance(key, ScalarNode)}


def _children(node: Node) -> list[Node]:
    return [part for pair in node.value for part in pair] if isinstance(node, MappingNode) else list(node.value)


def _measure(root: Any, children: Callable[[Any], list[Any]], kinds: tuple[type, ...]) -> list[Any]:
    """Check the limits on nesting and size without expanding aliases. Return the distinct collections."""
    known: dict[int, tuple[Any, int, int]] = {}

    def size_and_height(item: Any, depth: int) -> tuple[int, int]:
        if not isinstance(item, kinds):
            return 1, 0
        if id(item) not in known and depth < MOST_NESTING:
            parts = [size_and_height(child, depth + 1) for child in children(item)]
            known[id(item)] = (
                item,
                1 + sum(size for size, _ in parts),
                1 + max((height for _, height in parts), default=0),
            )
        _, size, height = known.get(id(item), (item, 0, MOST_NESTING))
        if depth + height > MOST_NESTING or size > MOST_VALUES:
            raise ShiftError(_TOO_MANY if size > MOST_VALUES else _TOO_DEEP)
        return size, height

    size_and_height(root, 0)
    return [item for item, _, _ in known.values()]


def _decimal_commas(node: Node) -> Iterator[str]:
    """Find decimal commas. In brackets or braces, YAML reads `0,8` as two items."""

    def may_be_one_number(first: Node, second: Node) -> bool:
        are_plain = all(isinstance(item, ScalarNode) and not item.style for item in (first, second))
        are_adjacent = second.start_mark.index == first.end_mark.index + 1
        return bool(are_plain and are_adjacent and _WHOLE.fullmatch(first.value) and _FRACTION.fullmatch(second.value))

    def message(first: Node, second: Node) -> str:
        both = f"{first.value},{second.value}"
        return f"line {first.start_mark.line + 1}: {both} is read as two items, not as a number with a decimal comma"

    if isinstance(node, MappingNode):
        for (_, value), (key, next_value) in pairwise(node.value):
            if next_value.value == "" and may_be_one_number(value, key):
                raise ShiftError(f"{message(value, key)}; write decimals with a point")
        return
    pairs = list(pairwise(node.value))
    # If no comma is followed by a space, the list is only written compactly and needs no warning.
    if any(second.start_mark.index > first.end_mark.index + 1 for first, second in pairs):
        for pair in (pair for pair in pairs if may_be_one_number(*pair)):
            yield f"{message(*pair)}. Write decimals with a point, or put a space after the comma."
            return
