"""The search space: a context-free grammar of pipelines."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from pipeseer.data.blocks import BLOCK_NAMES, Task
from pipeseer.space.grammar.derivation import find_derivation
from pipeseer.space.grammar.parsing import BUNDLED_GRAMMARS, parse_grammar, read_bundled_grammar
from pipeseer.space.grammar.production import (
    DENSE_FEATURES,
    START,
    GrammarError,
    Production,
    RuleSet,
)
from pipeseer.space.grammar.pruning import prune_productions
from pipeseer.space.grammar.validation import (
    check_hyperparameters,
    check_objectives,
    check_unused_rules,
    is_installed,
    suggest_name,
    validate_productions,
)
from pipeseer.space.pipeline import Derivation, Move, PipelineSpec, StepSpec, Value
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import Symbol
from pipeseer.space.users_primitive import create_user_primitive, create_value_productions

_DEFAULT_DENSE_FEATURES = (StepSpec("sk_imputer"), StepSpec("sk_standard_scaler"))


class Grammar:
    """An immutable context-free grammar of the pipelines that a search may propose.

    Create one with `default`, `alphad3m`, `from_file` or `from_text`. Methods that restrict or
    extend a grammar return a new one.

    Examples
    --------
    >>> grammar = Grammar.from_text('''
    ...     <pipeline> ::= sk_imputer sk_k_neighbors(n_neighbors=<k>) | sk_decision_tree
    ...     <k> ::= default | 15
    ... ''')
    >>> print(grammar.excluding("sk_k_neighbors"))
    <pipeline> ::= sk_decision_tree
    """

    def __init__(
        self,
        rules: RuleSet,
        custom_primitives: Mapping[str, PrimitiveSpec],
        column_types: frozenset[str] | None = None,
    ) -> None:
        self.rules = rules
        self.custom_primitives = dict(custom_primitives)
        self._column_types = column_types
        self._pruned_rules: dict[frozenset[str], RuleSet] = {}

    @staticmethod
    def default() -> Grammar:
        """Return the default grammar: the built-in primitives, and all of `alphad3m`."""
        return _load_bundled("default")

    @staticmethod
    def alphad3m() -> Grammar:
        """Return the grammar in Table 1 of the AlphaD3M paper, on scikit-learn estimators."""
        return _load_bundled("alphad3m")

    @staticmethod
    def from_file(
        path: str | PathLike[str], primitives: Mapping[str, BaseEstimator] | None = None
    ) -> Grammar:
        """Read and validate a grammar file.

        Parameters
        ----------
        path : str or path-like
            A UTF-8 text file.
        primitives : dict of str to estimator, optional
            Custom scikit-learn estimators, by the names that the grammar uses for them.

        Returns
        -------
        grammar : Grammar

        Raises
        ------
        GrammarError
            If the grammar is invalid. The message names the line.
        """
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise GrammarError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
        return _build_grammar(text, str(path), primitives or {})

    @staticmethod
    def from_text(text: str, primitives: Mapping[str, BaseEstimator] | None = None) -> Grammar:
        """Parse and validate a grammar.

        Parameters
        ----------
        text : str
            The rules, in the syntax of a grammar file.
        primitives : dict of str to estimator, optional
            Custom scikit-learn estimators, by the names that the grammar uses for them.

        Returns
        -------
        grammar : Grammar

        Raises
        ------
        GrammarError
            If the grammar is invalid. The message names the line.
        """
        return _build_grammar(text, "grammar", primitives or {})

    @property
    def primitives(self) -> dict[str, PrimitiveSpec]:
        """The primitives that appear in at least one pipeline, by name."""
        custom = self.custom_primitives
        return {
            name: custom.get(name) or BUILTIN_PRIMITIVES[name] for name in self._primitive_names
        }

    @property
    def learners(self) -> list[str]:
        """The sorted names of the learners that appear in at least one pipeline."""
        return [name for name, primitive in self.primitives.items() if primitive.role == "learner"]

    @property
    def productions(self) -> list[Production]:
        """The productions that are reachable from the start symbol."""
        return [production for rule in self.rules.reachable.values() for production in rule]

    def including(self, names: str | Iterable[str]) -> Grammar:
        """Restrict the grammar to some of its learners.

        Parameters
        ----------
        names : str or iterable of str
            Names from `learners`.

        Returns
        -------
        grammar : Grammar
        """
        included, learners = _validate_names(names, "include"), self.learners
        for name in sorted(included.difference(learners)):
            raise GrammarError(
                f"the grammar has no learner {name!r}{suggest_name(name, learners)}; "
                f"it has {', '.join(learners)}"
            )
        return self._remove_primitives(set(learners) - included, "include at least one learner")

    def excluding(self, names: str | Iterable[str]) -> Grammar:
        """Remove every pipeline that uses one of the named primitives.

        Parameters
        ----------
        names : str or iterable of str
            Names of learners or other primitives.

        Returns
        -------
        grammar : Grammar
        """
        excluded, valid = (
            _validate_names(names, "exclude"),
            {*BUILTIN_PRIMITIVES, *self.custom_primitives},
        )
        for name in sorted(excluded.difference(valid)):
            raise GrammarError(f"there is no primitive {name!r}{suggest_name(name, valid)}")
        return self._remove_primitives(excluded, f"each uses one of {', '.join(sorted(excluded))}")

    def with_primitive(
        self,
        name: str,
        estimator: BaseEstimator,
        hyperparameters: Mapping[str, Iterable[Value]] | None = None,
    ) -> Grammar:
        """Add a custom scikit-learn estimator to the grammar.

        Its input is `<dense_features>`: scaled numeric features without missing values. A
        transformer is followed by any of the grammar's learners.

        Parameters
        ----------
        name : str
            An identifier that no other primitive has.
        estimator : estimator
            An unfitted classifier, regressor or transformer.
        hyperparameters : dict of str to list, optional
            The values to search for each hyperparameter: numbers, strings, booleans or None.

        Returns
        -------
        grammar : Grammar
        """
        if name in self.custom_primitives:
            raise GrammarError(f"the grammar already has a primitive {name!r}")
        custom = self.custom_primitives | {name: create_user_primitive(name, estimator)}
        location = f"the primitive {name!r}"
        added, params = [], []
        for key, values in sorted((hyperparameters or {}).items()):
            symbol = Symbol(f"<{name}-{key}>")
            added += create_value_productions(symbol, values, f"{location}, hyperparameter {key!r}")
            params.append((key, symbol))
        body = [StepSpec(Symbol(DENSE_FEATURES)), StepSpec(name, tuple(params))]
        if custom[name].role == "transformer":
            symbol = Symbol(f"<learner-after-{name}>")
            body.append(StepSpec(symbol))
            added += [Production(symbol, (step,), location) for step in self._get_learner_steps()]
        if all(production.symbol != DENSE_FEATURES for production in self.rules.terminating):
            added.append(Production(DENSE_FEATURES, _DEFAULT_DENSE_FEATURES, location))
        added.append(Production(START, tuple(body), location))
        rules = RuleSet([*self.rules.terminating, *added])
        check_hyperparameters(added[-1:], {**BUILTIN_PRIMITIVES, **custom})
        return Grammar(rules, custom, self._column_types)

    def for_table(self, task: Task, kinds: Collection[str]) -> Grammar:
        """Specialize the grammar to a dataset.

        Primitives that are not installed or do not support `task` are removed, and so are the
        branches for absent column types.

        Parameters
        ----------
        task : {"binary", "multiclass", "regression"}
        kinds : collection of {"numbers", "categories", "dates", "texts"}
            The column types of the dataset.

        Returns
        -------
        grammar : Grammar
        """
        primitives = self.primitives
        unsupported = {name for name in primitives if task not in primitives[name].tasks}
        install_errors = {
            name: f"{name} needs the package {primitive.requires}, which is not installed"
            for name, primitive in primitives.items()
            if not is_installed(primitive)
        }
        grammar = self._remove_primitives(unsupported, f"none supports a {task} task")
        grammar = grammar._remove_primitives(install_errors, "; ".join(install_errors.values()))
        supported_types = BLOCK_NAMES if self._column_types is None else self._column_types
        column_types = frozenset(kinds).intersection(supported_types)
        rules = RuleSet(prune_productions(grammar.rules.terminating, column_types))
        if not rules.reachable:
            raise GrammarError(
                "no pipeline of the grammar reads the dataset's column types, which are "
                f"{' and '.join(sorted(column_types)) or 'none'}"
            )
        check_objectives(rules, primitives, task)
        return Grammar(rules, self.custom_primitives, column_types)

    def derive(self, pipeline: PipelineSpec) -> Derivation | None:
        """Find the leftmost derivation of a pipeline.

        Parameters
        ----------
        pipeline : Pipeline
            It may lack the branches of some column types. After `for_table`, it may lack only
            those that the dataset does not have.

        Returns
        -------
        derivation : tuple or None
            One step per production, or None if the grammar does not derive `pipeline`.
        """
        productions = self._find_productions(pipeline)
        return None if productions is None else tuple(Move(p.name) for p in productions)

    def _find_productions(self, pipeline: PipelineSpec) -> tuple[Production, ...] | None:
        if self._column_types is not None:
            pruned = pipeline.prune_column_types(self._column_types)
            return None if pruned is None else find_derivation(self.rules.reachable, pruned)
        productions = find_derivation(self.rules.reachable, pipeline)
        column_types = frozenset(step.name for step in pipeline.steps()).intersection(BLOCK_NAMES)
        if productions is None and len(column_types) < len(BLOCK_NAMES):
            if column_types not in self._pruned_rules:
                remaining = prune_productions(self.rules.terminating, column_types)
                self._pruned_rules[column_types] = RuleSet(remaining)
            return find_derivation(self._pruned_rules[column_types].reachable, pipeline)
        return productions

    def __str__(self) -> str:
        """Return the rules in the syntax of a grammar file."""
        return "\n".join(
            f"{symbol} ::= " + "\n    | ".join(production.format_body() for production in rule)
            for symbol, rule in self.rules.reachable.items()
        )

    def __repr__(self) -> str:
        return f"<Grammar of {len(self.productions)} productions, {len(self.learners)} learners>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Grammar:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Grammar, (self.rules, self.custom_primitives, self._column_types)

    @cached_property
    def _primitive_names(self) -> list[str]:
        return sorted({name for production in self.productions for name in production.primitives})

    def _get_learner_steps(self) -> Sequence[StepSpec]:
        learners = set(self.learners)
        nodes = (node for production in self.productions for node in production.iterate_nodes())
        steps = {str(n): n for n in nodes if isinstance(n, StepSpec) and n.name in learners}
        return list(steps.values())

    def _remove_primitives(self, names: Collection[str], reason: str) -> Grammar:
        if not names:
            return self
        rules = RuleSet([p for p in self.rules.terminating if p.primitives.isdisjoint(names)])
        if not rules.reachable:
            raise GrammarError(f"no pipeline is left in the grammar: {reason}")
        return Grammar(rules, self.custom_primitives, self._column_types)


def resolve_grammar(grammar: Grammar | str | PathLike[str] | None) -> Grammar:
    """Resolve the `grammar` parameter: None, a Grammar, a path, or a bundled grammar's name."""
    if grammar is None:
        return Grammar.default()
    if isinstance(grammar, Grammar):
        return grammar
    if isinstance(grammar, str) and grammar in BUNDLED_GRAMMARS and not Path(grammar).is_file():
        return _load_bundled(grammar)
    if isinstance(grammar, str | PathLike):
        return Grammar.from_file(grammar)
    raise TypeError(f"grammar must be a Grammar, a path or None, not {grammar!r}")


def _validate_names(names: str | Iterable[str], parameter: str) -> set[str]:
    # A fitted ensemble is iterable and an unfitted one raises on iteration, so check this first.
    is_single = isinstance(names, str) or hasattr(names, "fit") or not isinstance(names, Iterable)
    values = [names] if is_single else list(names)
    for value in values:
        if not isinstance(value, str):
            message = f"{parameter} takes names of primitives, such as 'lightgbm', not {value!r}."
            if hasattr(value, "fit") and parameter == "include":
                message += (
                    " To search a custom estimator, pass "
                    "grammar=Grammar.default().with_primitive('custom', estimator) "
                    "and include=['custom']."
                )
            raise TypeError(message)
    return set(map(str, values))


@cache
def _load_bundled(name: str) -> Grammar:
    return Grammar(validate_productions((), read_bundled_grammar(name), BUILTIN_PRIMITIVES), {})


def _build_grammar(text: str, source: str, estimators: Mapping[str, BaseEstimator]) -> Grammar:
    custom = {
        name: create_user_primitive(name, estimator) for name, estimator in estimators.items()
    }
    primitives = {**BUILTIN_PRIMITIVES, **custom}
    included, added = parse_grammar(text, source)
    productions = [*included, *added]
    if all(production.symbol != START for production in productions):
        location = added[0].source_location if added else f"{source}, line 1"
        raise GrammarError(f"{location}: the grammar needs a rule for {START}, the start symbol")
    rules = validate_productions(included, added, primitives)
    check_unused_rules(added, productions)
    check_hyperparameters(added, primitives)
    return Grammar(rules, custom)
