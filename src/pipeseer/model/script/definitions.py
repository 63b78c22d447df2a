"""Collect the source of pipeseer classes and of the top-level names they depend on."""

import ast
import inspect
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib import import_module

# A script does not share its process, so it needs no private copy of the LightGBM library.
_MODULE_SUBSTITUTIONS = {"pipeseer.space.primitives.private_lightgbm": "lightgbm"}


@dataclass(frozen=True)
class Origin:
    """`from module import name`, or `import module` if there is no name."""

    module: str
    name: str | None = None

    @property
    def is_internal(self) -> bool:
        return self.module.partition(".")[0] == "pipeseer"


@dataclass(frozen=True)
class Definition:
    line: int
    source: str
    referenced_names: frozenset[str]
    is_block: bool


@dataclass(frozen=True)
class Module:
    summary: str
    imports: dict[str, Origin]
    definitions: dict[str, list[Definition]]


class Namespace:
    """The top-level names of a script: what it imports, and what it defines."""

    def __init__(self) -> None:
        self.names: dict[str, Origin] = {}
        self._required_definitions: defaultdict[str, set[Definition]] = defaultdict(set)

    def add(self, name: str, origin: Origin) -> None:
        """Bind `name` and, if pipeseer defines it, its transitive dependencies."""
        if origin.is_internal:
            module = _parse_module(origin.module)
            if origin.name != name:
                raise ImportError(
                    f"{origin.module} is imported as {name}, but embedded code cannot use aliases"
                )
            if name in module.imports:
                self.add(name, module.imports[name])
                return
        if name in self.names:
            if self.names[name] != origin:
                raise ImportError(
                    f"{origin.module} and {self.names[name].module} both define {name}"
                )
            return
        self.names[name] = origin
        for definition in module.definitions[name] if origin.is_internal else ():
            self._required_definitions[origin.module].add(definition)
            for used in definition.referenced_names & {*module.definitions, *module.imports}:
                self.add(used, module.imports.get(used, Origin(origin.module, used)))

    def import_object(self, origin: Origin) -> str:
        """Import a third-party object, appending underscores to its name until it is unique."""
        name = origin.name or origin.module
        while self.names.setdefault(name, origin) != origin:
            name += "_"
        return name

    def render_imports(self) -> str:
        """Render the import statements in isort order."""
        module_imports, names_by_module = [], defaultdict(list)
        for name, origin in self.names.items():
            alias = "" if name == (origin.name or origin.module) else f" as {name}"
            if origin.name is None:
                module_imports.append((origin.module, f"import {origin.module}{alias}"))
            elif not origin.is_internal:
                names_by_module[origin.module].append(origin.name + alias)
        from_imports = [
            (m, f"from {m} import {', '.join(sorted(names))}")
            for m, names in names_by_module.items()
        ]
        groups: dict[bool, list[str]] = {True: [], False: []}
        for module, line in (*sorted(module_imports), *sorted(from_imports)):
            groups[module.partition(".")[0] in sys.stdlib_module_names].append(line)
        return "\n\n".join("\n".join(lines) for lines in groups.values() if lines)

    def render_sections(self) -> list[str]:
        """Render each module's definitions under its summary line, dependencies first."""
        order: dict[str, None] = {}
        visited: set[str] = set()

        def visit(name: str) -> None:
            if name not in visited:
                visited.add(name)
                for origin in _parse_module(name).imports.values():
                    if origin.is_internal:
                        visit(origin.module)
                order[name] = None

        for name in sorted(
            self._required_definitions, key=lambda name: (".primitives." not in name, name)
        ):
            visit(name)
        return [self._render_section(name) for name in order if name in self._required_definitions]

    def _render_section(self, name: str) -> str:
        text, follows_block = f"# --- {_parse_module(name).summary}\n", False
        for definition in sorted(self._required_definitions[name], key=lambda child: child.line):
            text += ("\n\n" if follows_block or definition.is_block else "") + definition.source
            follows_block = definition.is_block
        return text.rstrip()


@cache
def _parse_module(name: str) -> Module:
    source = inspect.getsource(import_module(name))
    tree, lines = ast.parse(source), [line + "\n" for line in source.split("\n")]
    imports: dict[str, Origin] = {}
    definitions = defaultdict(list)
    for node, next_node in zip(tree.body, [*tree.body[1:], None], strict=True):
        if isinstance(node, ast.Import):
            imports |= {child.asname or child.name: Origin(child.name) for child in node.names}
        elif isinstance(node, ast.ImportFrom):
            module_name = _MODULE_SUBSTITUTIONS.get(str(node.module), str(node.module))
            imports |= {
                child.asname or child.name: Origin(module_name, child.name) for child in node.names
            }
        else:
            definition = _extract_definition(node, next_node, lines)
            for bound in _find_bound_names(node):
                definitions[bound].append(definition)
    summary = (ast.get_docstring(tree) or name).partition("\n")[0]
    return Module(summary, imports, dict(definitions))


def _extract_definition(node: ast.stmt, next_node: ast.stmt | None, lines: list[str]) -> Definition:
    """Extract a statement with its decorators, leading comments and trailing docstring."""
    start = min(child.lineno for child in [node, *getattr(node, "decorator_list", ())]) - 1
    while start and lines[start - 1].startswith("#"):
        start -= 1
    has_docstring = isinstance(next_node, ast.Expr) and isinstance(next_node.value, ast.Constant)
    end = (next_node if next_node and has_docstring else node).end_lineno
    referenced_names = frozenset(
        child.id for child in ast.walk(node) if isinstance(child, ast.Name)
    )
    is_block = isinstance(node, ast.ClassDef | ast.FunctionDef)
    return Definition(start, "".join(lines[start:end]), referenced_names, is_block)


def _find_bound_names(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    local = {
        child.id
        for loop in ast.walk(node)
        if isinstance(loop, ast.comprehension)
        for child in ast.walk(loop.target)
        if isinstance(child, ast.Name)
    }
    return {child.id for child in names if isinstance(child.ctx, ast.Store)} - local
