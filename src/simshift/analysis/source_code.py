"""Computes digests of the code of a task or a policy. A stored study uses them to detect edits of that code."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_SIMSHIFT_FOLDER = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def is_user_module(module: ModuleType) -> bool:
    """Whether a module is the user's own, and not part of Python, of simshift or of an installed package."""
    file = getattr(module, "__file__", None)
    return _is_user_file(Path(file)) if file else module.__name__ == "__main__"


def _is_user_file(path: Path) -> bool:
    path = path.resolve()
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(_STANDARD_LIBRARY)
    return not (is_installed or path.is_relative_to(_SIMSHIFT_FOLDER))


@cache
def simshift_digest() -> str:
    """Return a digest of simshift's own code, which can change while its version number does not."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SIMSHIFT_FOLDER.rglob("*.py")))).hexdigest()


def version_of(package: str) -> str | None:
    """Return the version of an importable package, if it states one."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


class SourceCode:
    """Collects code for a digest. It follows the imports of the user's own files, and does not run them.

    Attributes:
        packages: The installed packages that the code belongs to or imports.
        has_user_code: Whether any of the collected code is the user's own.
    """

    def __init__(self) -> None:
        self.packages: set[str] = set()
        self.has_user_code = False
        self._files: set[Path] = set()
        self._parts: set[bytes] = set()

    @property
    def digest(self) -> str | None:
        """A digest of all that was added, or `None` if nothing was."""
        parts = sorted(hashlib.sha256(part).digest() for part in self._parts)
        return hashlib.sha256(b"".join(parts)).hexdigest() if parts else None

    def add_object(self, value: Any, *, with_files: bool) -> None:
        """Add the code of a function, or of an object's classes. `with_files` also adds the files that define them."""
        while isinstance(value, partial):
            value = value.func
        definitions = [value] if hasattr(value, "__code__") else []
        for definition in [*definitions, *type(getattr(value, "__self__", value)).__mro__]:
            name = str(definition.__module__)
            module = sys.modules.get(name)
            # Use the bytecode, because loaded code may differ from its file and a notebook has no file.
            if module is None or is_user_module(module):
                self.has_user_code = True
                members = vars(definition).values() if isinstance(definition, type) else [definition]
                codes = (getattr(member, "__code__", None) for member in members)
                self._parts |= {_bytecode(code).encode() for code in codes if isinstance(code, CodeType)}
            if with_files:
                self.add_module(name)

    def add_module(self, name: str) -> None:
        """Add the file of a module that has been imported."""
        module, package = sys.modules.get(name), name.partition(".")[0]
        file = getattr(module, "__file__", None)
        if module and file and package != "simshift" and package not in sys.stdlib_module_names:
            self.packages |= set() if is_user_module(module) else {package}
            self.add_file(Path(file), module.__package__)

    def add_file(self, path: Path, package: str | None = None) -> None:
        """Add a source file. `package` is the package that its relative imports refer to."""
        if path in self._files or not path.is_file():
            return
        self._files.add(path)
        self._parts.add(content := path.read_bytes())
        self.has_user_code |= _is_user_file(path)
        for name in _imports(content, package):
            for file, parent in _files_of(name):
                if _is_user_file(file):
                    self.add_file(file, parent)
                    continue
                self.packages.add(name.partition(".")[0])
                break


def _bytecode(code: CodeType) -> str:
    """Return a function's bytecode as text without file name and line numbers, so moving it keeps the digest."""
    constants = [
        _bytecode(value)
        if isinstance(value, CodeType)
        else sorted(map(repr, value))
        if isinstance(value, frozenset)
        else value
        for value in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))


@cache
def _imports(content: bytes, package: str | None) -> list[str]:
    """Return the names that a file imports from outside Python and simshift. Some may be attributes of modules."""
    names = []
    # A compiled extension cannot be parsed.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.partition(".")[0] not in {"simshift", "__main__", *sys.stdlib_module_names}]


def _files_of(name: str) -> Iterator[tuple[Path, str | None]]:
    """Yield the files that importing a name would run, each with its package."""
    first, *rest = name.split(".")
    try:
        spec = find_spec(first)
    except (ImportError, ValueError):
        return
    while spec is not None:
        if spec.origin and spec.has_location:
            yield Path(spec.origin), spec.parent
        if not (rest and spec.submodule_search_locations):
            return
        try:
            spec = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", list(spec.submodule_search_locations))
        # A namespace package raises this if its parent has not been imported.
        except KeyError:
            return
