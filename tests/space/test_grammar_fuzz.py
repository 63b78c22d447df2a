"""Properties of random grammars and of corrupted ones.

For a longer run: `python tests/space/test_grammar_fuzz.py FIRST_SEED CPU_SECONDS`.
"""

import re
import sys
import time
from collections import Counter
from itertools import count, islice
from random import Random

import pytest

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.search.game import GrammarGame
from pipeseer.search.random import RandomSearch
from pipeseer.space.grammar.grammar import Grammar, GrammarError
from pipeseer.space.grammar.production import build_pipeline_spec
from pipeseer.space.pipeline import StepSpec, UnionSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline, tokenize

SAMPLES = 40
VALUES = ["default", "1", "1.0", "True", "None", "-1e-3", "nan", "'a | b'", '"#"', r"'\n'", "<v>"]
FRAGMENTS = [
    *"[](),|=<>#'\"\\\n\r\t\0é\u2028\ufeff",
    *["::=", "<pipeline>", "<dense_features>", "<f>", "<v>", "include", "include alphad3m\n"],
    *["nothing", "default", "numbers", "log_target", "sk_ridge", "9" * 5000, "1e999", "'\\x'"],
]


def generate_grammar(rng):
    """Return mostly valid text. <f> may start with a selector, and <t> and <u> may recur."""

    def generate_node(nesting):
        if nesting < 2 and rng.random() < 0.1:
            return f"[{generate_steps(nesting + 1)}, {generate_steps(nesting + 1)}]"
        return rng.choice(["sk_pca", "sk_imputer", "sk_pca(tol=<v>)", "nothing", *symbols])

    def generate_steps(nesting):
        return " ".join(generate_node(nesting) for _ in range(rng.randrange(3)))

    def generate_features(nesting):
        if nesting < 2 and rng.random() < 0.35:
            branches = (generate_features(nesting + 1) for _ in range(rng.randint(2, 3)))
            return f"[{', '.join(branches)}] {generate_steps(nesting)}"
        return f"{rng.choice([*BLOCK_NAMES, *heads, 'nothing'])} {generate_steps(nesting)}"

    def generate_rule(symbol, alternative):
        alternatives = (alternative().strip() or "nothing" for _ in range(rng.randint(1, 3)))
        return f"{symbol} ::= " + rng.choice([" | ", "\n | "]).join(alternatives)

    recursive = rng.random() < 0.3
    learners = ["sk_ridge", "sk_lasso", "log_target sk_ridge", "sk_svm(C=<v>, tol=<v>)"]
    symbols, heads = ["<t>", "<u>"] * recursive, ["<f>"] * recursive
    rules = {
        "<v>": generate_rule("<v>", lambda: rng.choice(VALUES)),
        "<u>": generate_rule("<u>", lambda: generate_steps(0)),
    }
    symbols.append("<u>")
    rules["<t>"] = generate_rule("<t>", lambda: generate_steps(0))
    symbols.append("<t>")
    rules["<f>"] = generate_rule("<f>", lambda: generate_features(0))
    heads += ["<f>"] * 3
    text = generate_rule("<pipeline>", lambda: f"{generate_features(0)} {rng.choice(learners)}")
    while used := [symbol for symbol in rules if symbol in text]:
        text += "\n" + rules.pop(used[0])
    return text


def corrupt_text(text, rng):
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text) + 1)
        if rng.random() < 0.5:
            text = text[:index] + rng.choice(["", *FRAGMENTS]) + text[index + rng.randrange(3) :]
        elif tokens := tokenize(text):
            text = text.replace(rng.choice(tokens), rng.choice(FRAGMENTS + tokens), 1)
    return text


def assert_features(chain, may_select):
    for position, node in enumerate(chain):
        first = may_select and position == 0
        if isinstance(node, UnionSpec):
            for branch in node.branches:
                assert_features(branch, first)
        else:
            assert BUILTIN_PRIMITIVES[node.name].role in ["transformer", *["selector"] * first]


def sample_pipelines(grammar, seed):
    """Return random pipelines, and whether they are the whole language."""
    search = RandomSearch(grammar, seed)
    pipelines = [proposal.pipeline for proposal in islice(iter(search.ask, None), SAMPLES)]
    return pipelines, search.root.is_exhausted


def check_pipeline(grammar, pipeline):
    features = pipeline.features
    assert BUILTIN_PRIMITIVES[pipeline.learner.name].role == "learner"
    assert_features(features[:-1] if features[-1:] == (StepSpec("log_target"),) else features, True)
    assert str(parse_pipeline(str(pipeline))) == str(pipeline)
    assert str(build_pipeline_spec(GrammarGame(grammar).find_actions(pipeline))) == str(pipeline)


def check_seed(seed):
    """Check the grammar of `seed`, and return the outcome's name."""
    rng = Random(seed)
    text = generate_grammar(rng)
    if seed % 2:
        text = corrupt_text(text, rng)
    try:
        grammar = Grammar.from_text(text)
    except GrammarError as error:
        message = str(error)
    else:
        return check_grammar(grammar, rng)
    assert 1 <= int(re.match(r"grammar, line (\d+): ", message)[1]) <= len(text.splitlines())
    return "rejected"


def check_grammar(grammar, rng):
    pipelines, is_exhausted = sample_pipelines(grammar, rng.randrange(100))
    assert len(set(map(str, pipelines))) == len(pipelines) > 0
    for pipeline in pipelines[:10]:
        check_pipeline(grammar, pipeline)
    assert str(Grammar.from_text(str(grammar))) == str(grammar)

    column_types = rng.sample(BLOCK_NAMES, rng.randint(1, 4))
    supported = [
        p
        for p in pipelines
        if all("regression" in BUILTIN_PRIMITIVES[s.name].tasks for s in p.steps())
    ]
    expected = [
        pruned for pipeline in supported if (pruned := pipeline.prune_column_types(column_types))
    ]
    try:
        specialized = grammar.for_table("regression", column_types)
    except GrammarError:
        assert not expected
        return "empty after pruning"
    for pipeline in expected[:10]:
        check_pipeline(specialized, pipeline)
        assert grammar.derive(pipeline)
    if not is_exhausted or any(sum(1 for _ in pipeline.steps()) > 15 for pipeline in pipelines):
        return "sampled"
    language = set(map(str, expected))
    assert set(map(str, sample_pipelines(specialized, 0)[0])) == language
    for pipeline in pipelines:
        other = parse_pipeline(f"{rng.choice(pipelines)}".rsplit(" sk_", 1)[0] + " sk_ridge")
        for candidate in (other, pipeline.with_params(C=1)):
            assert bool(specialized.derive(candidate)) == (
                str(candidate.prune_column_types(column_types)) in language
            )
    return "enumerated"


@pytest.mark.parametrize("first", [0, 100])
def test_random_grammar_is_rejected_with_a_line_or_satisfies_all_invariants(first):
    outcomes = Counter(map(check_seed, range(first, first + 100)))
    assert min(outcomes[name] for name in ("rejected", "sampled", "enumerated")) >= 5


if __name__ == "__main__":
    outcomes = Counter()
    for seed in count(int(sys.argv[1])):
        start_time = time.process_time()
        if start_time > float(sys.argv[2]):
            break
        try:
            outcomes[check_seed(seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"seed {seed}: {error!r:.200}")
        if time.process_time() - start_time > 1:
            print(f"seed {seed}: took {time.process_time() - start_time:.1f} s")
    print(dict(outcomes))
    sys.exit(outcomes["FAILED"] > 0)
