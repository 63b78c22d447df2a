"""Validate a grammar when it is read, so that every derivation is a well-formed pipeline."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from importlib.util import find_spec

from pipeseer.space.grammar.production import (
    DENSE_FEATURES,
    MAX_DEPTH,
    START,
    GrammarError,
    HyperparameterValue,
    Production,
    RuleSet,
)
from pipeseer.space.pipeline import Chain, StepSpec, UnionSpec, Value
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.syntax import Symbol
from pipeseer.tasks.objectives import OBJECTIVES, get_objective
from pipeseer.tasks.target import Task

# A signature summarizes a derived chain in at most three letters: S for features that start with
# a selector or T for other features, then G for a target primitive, then L for a learner. V is a
# hyperparameter value.
_ROLE_SIGNATURES = {"selector": "S", "transformer": "T", "target": "G", "learner": "L"}
_FEATURE_SIGNATURES = {"", "S", "T"}


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    matches = get_close_matches(name, list(valid_names), n=1)
    return f" (did you mean {matches[0]}?)" if matches else ""


def is_installed(primitive: PrimitiveSpec) -> bool:
    return primitive.requires is None or find_spec(primitive.requires) is not None


def validate_productions(
    included: Sequence[Production],
    added: Sequence[Production],
    primitives: Mapping[str, PrimitiveSpec],
) -> RuleSet:
    """Return the rules, or raise a `GrammarError` with the source location."""
    productions = [*included, *added]
    _check_names(productions, primitives)
    rules = RuleSet(productions)
    _check_depth(productions, rules)
    checker = _RoleChecker(primitives)
    checker.add_productions(included)
    # The included rules are valid, so an error in them is caused by an added alternative.
    included_symbols = {production.symbol for production in included}
    checker.add_productions([p for p in added if p.symbol not in included_symbols])
    for production in added:
        if production.symbol in included_symbols:
            checker.add_productions([production], cause=production)
    return rules


def check_unused_rules(added: Iterable[Production], productions: Sequence[Production]) -> None:
    """Reject an added rule that no other rule references, which is usually a misspelled symbol."""
    referenced = {s for p in productions for s in p.symbols if s != p.symbol}
    referenced |= {START, DENSE_FEATURES}
    for production in added:
        if production.symbol not in referenced:
            hint = suggest_name(production.symbol, referenced)
            raise _create_error(production, f"no other rule uses {production.symbol}{hint}")


def check_hyperparameters(
    productions: Iterable[Production], primitives: Mapping[str, PrimitiveSpec]
) -> None:
    """Reject unknown hyperparameter names. This instantiates, and so imports, the primitives."""
    for production in productions:
        for step in production.iterate_nodes():
            if isinstance(step, StepSpec) and step.params and is_installed(primitives[step.name]):
                valid_names = _get_hyperparameter_names(primitives[step.name])
                for name, _ in step.params:
                    if name not in valid_names:
                        message = f"{step.name} has no hyperparameter {name!r}"
                        raise _create_error(production, message + suggest_name(name, valid_names))


def check_objectives(rules: RuleSet, primitives: Mapping[str, PrimitiveSpec], task: Task) -> None:
    """Reject an `objective` value that a built-in learner cannot train with on `task`.

    This runs at fit time, so that a saved model whose grammar has such a value still loads.
    """
    is_classification = task != "regression"
    families = [
        name for name, cls in OBJECTIVES.items() if cls.is_classification == is_classification
    ]
    for production in (p for rule in rules.reachable.values() for p in rule):
        for step in production.iterate_nodes():
            if not isinstance(step, StepSpec) or "objective" not in (params := dict(step.params)):
                continue
            primitive = primitives[step.name]
            valid = [family for family in families if family in primitive.objectives]
            for value in _get_values(params["objective"], rules):
                if primitive.is_iterative and not _is_objective(value, valid):
                    raise _create_error(
                        production,
                        f"{step.name}(objective={value!r}) is not supported: for a {task} task, "
                        f"objective must be {' or '.join(map(repr, valid))}. Omit it to follow the "
                        "estimator's metric, or add the library's own estimator with "
                        "Grammar.with_primitive",
                    )


def _is_objective(value: Value, families: Collection[str]) -> bool:
    try:
        return get_objective(str(value)).family in families
    except ValueError:
        return False


def _get_values(value: Value, rules: RuleSet) -> Iterator[Value]:
    """Yield a literal, or every explicit value that a symbol derives."""
    if not isinstance(value, Symbol):
        yield value
        return
    symbols: list[str] = [value]
    for symbol in symbols:
        for production in rules.reachable[symbol]:
            symbols += [child for child in production.symbols if child not in symbols]
            if isinstance(production.body, HyperparameterValue) and not production.body.is_default:
                yield production.body.value


def _get_hyperparameter_names(primitive: PrimitiveSpec) -> set[str]:
    objectives: set[str] = {
        "squared_error" if task == "regression" else "log_loss" for task in primitive.tasks
    }
    return {
        name
        for objective in objectives
        for name in primitive.create_estimator(objective).get_params()
    }


def _create_error(production: Production, message: str) -> GrammarError:
    return GrammarError(f"{production.source_location}: {message}")


def _check_names(productions: Sequence[Production], primitives: Collection[str]) -> None:
    defined = {production.symbol for production in productions}
    for production in productions:
        for symbol in production.symbols:
            if symbol not in defined:
                hint = suggest_name(symbol, defined)
                raise _create_error(production, f"{symbol} has no rule{hint}")
        for name in sorted(production.primitives):
            if name not in primitives:
                hint = suggest_name(name, primitives) or " (a string value needs quotes)"
                raise _create_error(production, f"there is no primitive {name!r}{hint}")


def _check_depth(productions: Sequence[Production], rules: RuleSet) -> None:
    limit = f"the limit of {MAX_DEPTH} productions and unions in a pipeline"
    terminating = {production.symbol for production in rules.terminating}
    for production in reversed(productions):
        if production.symbol not in terminating:
            message = f"{production.symbol} does not terminate within {limit}"
            raise _create_error(production, message)
    reachable = {production for rule in rules.reachable.values() for production in rule}
    for production in productions:
        if production.symbol in rules.reachable and production not in reachable:
            raise _create_error(production, f"'{production}' cannot be used within {limit}")


class _RoleChecker:
    """Infer each symbol's signatures by fixed-point iteration, and reject misordered roles."""

    def __init__(self, primitives: Mapping[str, PrimitiveSpec]) -> None:
        self._primitives = primitives
        self._signatures: dict[str, set[str]] = defaultdict(set)
        self._dependents: dict[str, list[Production]] = defaultdict(list)

    def add_productions(
        self, productions: Sequence[Production], cause: Production | None = None
    ) -> None:
        """Report any error at the location of `cause`, or else where it is detected."""
        for production in productions:
            for symbol in production.symbols:
                self._dependents[symbol].append(production)
        worklist = dict.fromkeys(productions)
        while worklist:
            production, _ = worklist.popitem()
            try:
                if self._update_signatures(production):
                    worklist |= dict.fromkeys(self._dependents[production.symbol])
            except GrammarError as error:
                if cause is None or cause is production:
                    raise _create_error(production, str(error)) from None
                message = f"with this alternative, in '{production}': {error}"
                raise _create_error(cause, message) from None

    def _update_signatures(self, production: Production) -> bool:
        """Add the production's signatures to its symbol's, and return whether any was new."""
        symbol, body = production.symbol, production.body
        signatures = {"V"} if isinstance(body, HyperparameterValue) else self._infer_chain(body)
        accumulated = self._signatures[symbol]
        if signatures <= accumulated:
            return False
        accumulated |= signatures
        if symbol == START and not all(signature.endswith("L") for signature in signatures):
            raise GrammarError(f"'{production.format_body()}' must always end in a learner")
        if symbol == DENSE_FEATURES and not signatures <= _FEATURE_SIGNATURES:
            raise GrammarError(f"{symbol} may contain only selectors and transformers")
        if "V" in accumulated and len(accumulated) > 1:
            raise GrammarError(f"{symbol} mixes hyperparameter values with primitives")
        return True

    def _infer_chain(self, chain: Chain) -> set[str]:
        signatures = self._infer_node(chain[0]) if chain else {""}
        for node in chain[1:]:
            suffixes = self._infer_node(node)
            signatures = {
                _join_signatures(s, suffix, node) for s in signatures for suffix in suffixes
            }
        return signatures

    def _infer_node(self, node: StepSpec | UnionSpec) -> set[str]:
        if isinstance(node, UnionSpec):
            signatures = set().union(*map(self._infer_chain, node.branches))
            if not signatures <= _FEATURE_SIGNATURES:
                raise GrammarError(f"the union {node} may contain only selectors and transformers")
            return {"S" if "S" in signatures else "T"}
        if isinstance(node.name, Symbol):
            return self._signatures[node.name]
        for name, value in node.params:
            if isinstance(value, Symbol) and not self._signatures[value] <= {"V"}:
                raise GrammarError(f"{name}={value} needs values, but {value} derives primitives")
        return {_ROLE_SIGNATURES[self._primitives[node.name].role]}


def _join_signatures(left: str, right: str, node: StepSpec | UnionSpec) -> str:
    if "V" in (left, right):
        raise GrammarError("a symbol that derives values is allowed only after 'hyperparameter='")
    if right.startswith("S"):
        raise GrammarError(f"a selector must start its chain, but {node} follows another step")
    if left.endswith("L") and right:
        raise GrammarError(f"a learner must come last, but {node} can follow one")
    if left.endswith("G") and right not in ("", "L"):
        raise GrammarError(f"only a learner may follow a target primitive, not {node}")
    return left + right.removeprefix("T") if left else right
