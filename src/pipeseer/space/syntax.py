"""Parse pipelines, and the alternatives of grammar rules, which share their syntax.

    chain := (step | union | symbol)*
    step  := name ["(" name "=" (literal | symbol) "," ... ")"]
    union := "[" chain "," ... "]"

Literals are Python's. A symbol, such as `<leaves>`, is allowed only in a grammar.
"""

import ast
import re
from contextlib import suppress

from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec, UnionSpec, Value
from pipeseer.space.renamed_hyperparameters import get_stable_name

MAX_NESTING = 64

# Only the escapes that `repr` emits: Python warns about some others, or keeps them verbatim.
_ESCAPE = r"""\\[\\'"ntrxuU]"""
_STRING = re.compile(rf"""'(?:[^'\\\n]|{_ESCAPE})*'|"(?:[^"\\\n]|{_ESCAPE})*["]""")
# An unterminated string consumes the rest of its line, which keeps tokenizing linear.
_TOKEN = re.compile(rf"""[\w.+-]+|<[\w-]+>|::=|\#.*|{_STRING.pattern}|['"].*|\S""")
_NAME = re.compile(r"[^\W\d][\w.]*")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|inf)|nan")
_CONSTANTS: dict[str, Value] = {"True": True, "False": False, "None": None}
_END = ""


class ParseError(ValueError):
    """A syntax error at the token with index `position`."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class Symbol(str):
    """A nonterminal, with its angle brackets: a hyperparameter's value, or the name of a step."""

    def __repr__(self) -> str:
        return str(self)


def tokenize(text: str) -> list[str]:
    """Split `text` into tokens, dropping comments."""
    return [token for token in _TOKEN.findall(text) if token[0] != "#"]


def is_symbol(token: str) -> bool:
    return len(token) > 2 and token[0] == "<"


def is_literal(token: str) -> bool:
    return token in _CONSTANTS or token[:1] in ("'", '"') or bool(_FLOAT.fullmatch(token))


def parse_pipeline(text: str) -> PipelineSpec:
    """Parse a pipeline. This is the inverse of `str(pipeline)`.

    Parameters
    ----------
    text : str
        A pipeline as shown in the leaderboard. Primitive names are not validated.

    Returns
    -------
    pipeline : Pipeline

    Raises
    ------
    ParseError
        If `text` has a syntax error.

    Examples
    --------
    >>> parse_pipeline("[numbers, dates date_parts] forest(n_estimators=50)").learner
    Step(name='forest', params=(('n_estimators', 50),))
    """
    try:
        parser = Parser(tokenize(text), allow_symbols=False)
        chain = parser.parse_chain()
        if not parser.is_at_end():
            raise parser.create_error("a primitive")
        if not chain or not isinstance(learner := chain[-1], StepSpec):
            raise parser.create_error("a learner")
    except ParseError as error:
        raise ParseError(f"cannot parse the pipeline {text!r}: {error}", error.position) from None
    return PipelineSpec(chain[:-1], learner)


class Parser:
    """A recursive descent parser over a list of tokens."""

    def __init__(self, tokens: list[str], *, allow_symbols: bool) -> None:
        self._tokens = [*tokens, _END]
        self._allow_symbols = allow_symbols
        self.position = 0

    def peek(self) -> str:
        return self._tokens[self.position]

    def is_at_end(self) -> bool:
        return self.peek() == _END

    def accept(self, token: str) -> bool:
        """Consume `token` if it comes next, and return whether it did."""
        is_match = self._tokens[self.position] == token
        self.position += is_match
        return is_match

    def create_error(self, expectation: str) -> ParseError:
        found = "the end" if self.is_at_end() else repr(self.peek())
        return ParseError(f"expected {expectation}, found {found}", self.position)

    def parse_chain(self, nesting: int = 0) -> Chain:
        nodes: list[StepSpec | UnionSpec] = []
        while True:
            token = self.peek()
            if _NAME.fullmatch(token):
                self.position += 1
                nodes.append(StepSpec(token, self._parse_params(token) if self.accept("(") else ()))
            elif self.accept("["):
                nodes.append(self._parse_union(nesting + 1))
            elif self._allow_symbols and is_symbol(token):
                self.position += 1
                nodes.append(StepSpec(Symbol(token)))
            else:
                return tuple(nodes)

    def parse_value(self) -> Value:
        token = self.peek()
        value = (
            Symbol(token)
            if self._allow_symbols and is_symbol(token)
            else self._parse_literal(token)
        )
        self.position += 1
        return value

    def _parse_literal(self, token: str) -> Value:
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        with suppress(SyntaxError, ValueError):
            if _INTEGER.fullmatch(token):
                return int(token)
            if _FLOAT.fullmatch(token):
                return float(token)
            if _STRING.fullmatch(token):
                return ast.literal_eval(token) if "\\" in token else token[1:-1]
        raise self.create_error("a number, a quoted string, True, False or None")

    def _parse_union(self, nesting: int) -> UnionSpec:
        if nesting > MAX_NESTING:
            raise ParseError(f"unions are nested more than {MAX_NESTING} deep", self.position - 1)
        branches = [self.parse_chain(nesting)]
        while self.accept(","):
            branches.append(self.parse_chain(nesting))
        if not self.accept("]"):
            raise self.create_error("',' or ']'")
        return UnionSpec(tuple(branches))

    def _parse_params(self, step_name: str) -> tuple[tuple[str, Value], ...]:
        params: dict[str, Value] = {}
        while not self.accept(")"):
            name = self.peek()
            if not name.isidentifier():
                raise self.create_error("a hyperparameter's name or ')'")
            if name in params:
                raise ParseError(f"the hyperparameter {name!r} is given twice", self.position)
            self.position += 1
            if not self.accept("="):
                raise self.create_error(f"'=' after {name!r}")
            params[name] = self.parse_value()
            if not self.accept(",") and self.peek() != ")":
                raise self.create_error("',' or ')'")
        if self._allow_symbols:  # In a production, this is the order of expansion.
            return tuple(
                sorted(params.items(), key=lambda item: get_stable_name(step_name, item[0]))
            )
        return tuple(sorted(params.items()))
