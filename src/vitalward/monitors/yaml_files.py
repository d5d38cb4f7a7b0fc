"""Users' YAML files, read into msgspec structs, with a line for every value and every error.

    file = YamlFile(path, Settings)
    for name, signal in file.value.signals.items():
        with file.at("signals", name, "hold"):  # an InputError in here is noted with its line
            parse_duration(signal.hold)
    file.check()  # always: raises one InputError that lists everything noted

A scalar is read as the type that its field asks for, so `007` and `no` stay text in a `str`.
Fields may be structs, `list`, `dict`, `Path`, unions, and any scalar that msgspec converts, with
its `Meta` constraints. Until `check` passes, `value` lacks the parts that were refused.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Generic, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from vitalward.errors import InputError, suggest

# Settings for 10,000 patients are about 1 MB and 100,000 values, six deep.
MAX_BYTES = 8 * 2**20
MAX_VALUES = 500_000
MAX_DEPTH = 32
MAX_ERRORS = 100

Value = TypeVar("Value")
Place = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_REFUSED: Any = object()
_SHAPES = {
    yaml.MappingNode: "`key: value` lines",
    yaml.SequenceNode: "a list, with `- ` before each item",
    yaml.ScalarNode: "one value (in quotes if it starts with { or [ or holds `: `)",
}
_SCALARS = {int: "a whole number", float: "a number", bool: "true or false"}


class YamlFile(Generic[Value]):
    """A file's `value` and its errors. A place is the keys and list indices that lead to a value.

    Raises InputError at once only if there is no value at all to go on with.
    """

    def __init__(self, path: Path, model: type[Value]) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        self._errors: set[tuple[int, str]] = set()
        self.value: Value = self._convert(self._compose(), model, ())
        if self.value is _REFUSED:
            self.check()

    @property
    def is_faulty(self) -> bool:
        return bool(self._errors)

    def line(self, *place: str | int) -> int:
        """The line of a value or, if it is absent, of the nearest that would hold it."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def error(self, place: Place, message: str) -> None:
        """Note an error, worded `cause; mend`."""
        self._errors.add((self.line(*place), message))

    @contextmanager
    def at(self, *place: str | int, about: str = "") -> Iterator[None]:
        """Note an InputError raised in the block, headed by what it is `about`, and go on."""
        try:
            yield
        except InputError as error:
            self.error(place, f"{about}: {error}" if about else str(error))

    def check(self) -> None:
        lines = [f"{self.path}:{line}: {message}" for line, message in sorted(self._errors)]
        if len(lines) > MAX_ERRORS:
            lines[MAX_ERRORS:] = [f"{self.path}: and {len(lines) - MAX_ERRORS} more errors"]
        if lines:
            raise InputError("\n".join(lines))

    def _compose(self) -> yaml.Node:
        try:
            with self.path.open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise InputError(f"{self.path}: is over {MAX_BYTES // 2**20} MB; split it")
            self._measure(content)
            node: yaml.Node | None = yaml.compose(content, _LOADER)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; name a readable YAML file") from None
        except yaml.MarkedYAMLError as error:
            line = _line(error.problem_mark)
            context = f" ({error.context}, line {_line(error.context_mark)})" * bool(error.context)
            raise InputError(
                f"{self.path}:{line}: not YAML: {error.problem}{context}; use plain spaces, not "
                "tabs or no-break spaces, and quote a value that starts with { [ ! * or holds `: `"
            ) from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise InputError(f"{self.path}:{line}: {error.reason}; save it as UTF-8 text") from None
        return node or yaml.ScalarNode("tag:yaml.org,2002:null", "")

    def _measure(self, content: bytes) -> None:
        """Refuse what is too deep or too large once aliases expand, before any of it is built."""
        sizes: dict[str | None, int] = {}
        opened: list[tuple[str | None, int]] = []
        values = 0
        for event in yaml.parse(content, _LOADER):
            if isinstance(event, yaml.AliasEvent):
                values += sizes.get(event.anchor, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                # An alias to a collection that is still open would expand without end.
                sizes[event.anchor] = MAX_VALUES
                opened.append((event.anchor, values))
                values += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = values - before
            elif isinstance(event, yaml.ScalarEvent):
                values += 1
            place = f"{self.path}:{_line(event.start_mark)}"
            if tag := getattr(event, "tag", None):
                raise InputError(
                    f"{place}: YAML reads {tag[:40]} as a tag; put the value in quotes"
                )
            if values > MAX_VALUES:
                raise InputError(f"{place}: over {MAX_VALUES:,} values, with aliases; use fewer")
            if len(opened) > MAX_DEPTH:
                raise InputError(f"{place}: nested over {MAX_DEPTH} deep; flatten it")

    def _refuse(self, node: yaml.Node, message: str) -> Any:
        self._errors.add((_line(node.start_mark), message))
        return _REFUSED

    def _convert(self, node: yaml.Node, model: Any, place: Place) -> Any:
        self._lines[place] = _line(node.start_mark)
        name = next((key for key in reversed(place) if isinstance(key, str)), "the file")
        options = get_args(model) if get_origin(model) in (Union, UnionType) else (model,)
        if node.tag.endswith(":null"):
            if NoneType in options:
                return None
            if _shape(options[0]) is yaml.ScalarNode:
                return self._refuse(node, f"{name} has no value; give it one")
            node = _shape(options[0])("", [], node.start_mark)
        fitting = [one for one in options if one is not NoneType and _shape(one) is type(node)]
        if not fitting:
            wanted = _SHAPES[_shape(options[0])]
            return self._refuse(node, f"{name} has the wrong form; write {wanted}")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, fitting, name)
        if isinstance(node, yaml.SequenceNode):
            items: list[Any] = []
            for child in node.value:
                item = self._convert(child, get_args(fitting[0])[0], (*place, len(items)))
                if item is not _REFUSED:
                    items.append(item)
            return items
        if get_origin(fitting[0]) is dict:
            entries = {
                key: self._convert(child, get_args(fitting[0])[1], (*place, key))
                for key, (_, child) in self._entries(node).items()
            }
            return {key: value for key, value in entries.items() if value is not _REFUSED}
        return self._struct(node, fitting[0], place)

    def _scalar(self, node: yaml.ScalarNode, models: list[Any], name: str) -> Any:
        for model in models:
            text = node.value
            if model is bool:
                text = yaml.SafeLoader.bool_values.get(text.lower(), text)
            try:
                if model is not Path:
                    return msgspec.convert(text, model, strict=False)
                if "\0" not in text:
                    return Path(text).expanduser()
                mend = "write it in single quotes or none, where \\ is not an escape"
            except RuntimeError:
                mend = "no account has that name, so write the whole path"
            except msgspec.ValidationError as error:
                mend = f"write {_SCALARS[model]}" if model in _SCALARS else str(error)
                if get_origin(model) is Literal:
                    mend = suggest(text, map(str, get_args(model)))
        return self._refuse(node, f"{name} cannot be {node.value[:60]!r}; {mend}")

    def _entries(self, node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._refuse(key, "a key must be plain text; put it in quotes")
            elif key.tag.endswith(":merge") and isinstance(child, yaml.MappingNode):
                merged |= self._entries(child)
            elif key.value in entries:
                first = _line(entries[key.value][0].start_mark)
                self._refuse(key, f"{key.value[:60]} is already on line {first}; keep one of them")
            else:
                entries[key.value] = key, child
        return merged | entries

    def _struct(self, node: yaml.Node, model: Any, place: Place) -> Any:
        fields = {field.encode_name: field for field in msgspec.structs.fields(model)}
        values = {}
        for key, (key_node, child) in self._entries(node).items():
            if key in fields:
                values[key] = self._convert(child, fields[key].type, (*place, key))
            else:
                self._refuse(key_node, f"unknown key {key[:60]!r}; {suggest(key, fields)}")
        required = [key for key, field in fields.items() if field.required]
        for key in required:
            if key not in values:
                self._refuse(node, f"{key} is missing; add `{key}:`")
        if any(values.get(key, _REFUSED) is _REFUSED for key in required):
            return _REFUSED
        try:
            return model(**{fields[k].name: v for k, v in values.items() if v is not _REFUSED})
        except ValueError as error:  # from the struct's own __post_init__
            return self._refuse(node, str(error))


def _line(mark: Any) -> int:
    return int(mark.line) + 1 if mark else 1


def _shape(model: Any) -> Any:
    if get_origin(model) is list:
        return yaml.SequenceNode
    if get_origin(model) is dict or hasattr(model, "__struct_fields__"):
        return yaml.MappingNode
    return yaml.ScalarNode
