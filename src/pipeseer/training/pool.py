"""Choose the pipelines to record: a fixed pool, or a sample from a grammar."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from random import Random

from pipeseer.provenance.records import Profile
from pipeseer.search.applicability import is_applicable, specialize_pipeline
from pipeseer.search.game import GrammarGame
from pipeseer.search.local_search import sample_neighbor
from pipeseer.search.random import RandomSearch
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.validation import is_installed, suggest_name
from pipeseer.space.pipeline import PipelineSpec, StepSpec
from pipeseer.space.primitives.scikit_learn import LEARNERS, TRANSFORMING
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline

_BUNDLED_POOLS = {
    "core": "training/pools/core.txt",
    "effort": "training/pools/effort.txt",
    "large": "training/pools/large.txt",
    "slices": "search/slicing/pool.txt",
    "probes": "prediction/probes.txt",
}


def read_pool(source: str | Path) -> list[PipelineSpec]:
    """Read a pool of pipelines.

    Parameters
    ----------
    source : str or Path
        A UTF-8 file with one pipeline per line, or the name of a bundled pool: "core", "effort",
        "large", "slices", "probes" or "alphad3m".

    Returns
    -------
    pool : list of PipelineSpec
        The distinct pipelines, in order.

    Raises
    ------
    ValueError
        If `source` does not exist, is empty, or has a pipeline that cannot be built.
    """
    if Path(source).is_file():
        content = Path(source).read_bytes()
    elif source in _BUNDLED_POOLS:
        content = files("pipeseer").joinpath(_BUNDLED_POOLS[str(source)]).read_bytes()
    elif source == "alphad3m":
        return _build_alphad3m_pool()
    else:
        names = ", ".join([*_BUNDLED_POOLS, "alphad3m"])
        raise ValueError(f"pool must be a file or one of {names}. Got {str(source)!r}.")
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text: save it as UTF-8") from None
    pool = []
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            try:
                pool.append(parse_pipeline(line))
                _validate_pipeline(pool[-1])
            except ValueError as error:
                raise ValueError(f"{source}, line {line_number}: {error}") from None
    if not pool:
        raise ValueError(f"{source} contains no pipeline")
    return list(dict.fromkeys(pool))


def pool_on(pool: Iterable[PipelineSpec], profile: Profile) -> list[PipelineSpec]:
    """Specialize a pool to one dataset.

    Parameters
    ----------
    pool : iterable of PipelineSpec
    profile : Profile
        The dataset's task and statistics.

    Returns
    -------
    pipelines : list of PipelineSpec
        The distinct applicable pipelines, without branches for absent column types.
    """
    specialized = (specialize_pipeline(pipeline, profile) for pipeline in pool)
    return list(dict.fromkeys(pipeline for pipeline in specialized if pipeline is not None))


def sample_pipelines(
    grammar: Grammar, profile: Profile, count: int, seed: int
) -> list[PipelineSpec]:
    """Draw `count` pipelines from `grammar`. A smaller sample is a prefix of a larger one.

    If the grammar derives any of the core pool, three in four are neighbors of such a pipeline,
    since searches concentrate there.
    """
    game, rng = GrammarGame(grammar), Random(seed)
    pool = pool_on(read_pool("core"), profile)
    derivations = [actions for actions in map(game.find_actions, pool) if actions is not None]
    random_search, sample = RandomSearch(grammar, seed), dict[PipelineSpec, None]()
    for _ in range(50 * count):
        if derivations and len(sample) % 4 < 3 and rng.random() < 0.95:
            pipeline = sample_neighbor(game, rng.choice(derivations), 3, rng)
        elif proposal := random_search.ask():
            pipeline = proposal.pipeline
        else:
            break
        if len(sample) == count:
            break
        if is_applicable(pipeline, profile) and pipeline not in pool:
            sample[pipeline] = None
    return list(sample)


def _build_alphad3m_pool() -> list[PipelineSpec]:
    """Combine one cleaning step, at most one transformation, and each estimator."""
    imputer = StepSpec("sk_imputer")
    chains = [(imputer,), (StepSpec("sk_missing_indicator"),)]
    prefixes = chains + [(imputer, StepSpec(primitive.name)) for primitive in TRANSFORMING]
    return [
        PipelineSpec(prefix, StepSpec(learner.name)) for prefix in prefixes for learner in LEARNERS
    ]


def _validate_pipeline(pipeline: PipelineSpec) -> None:
    for step in pipeline.steps():
        if step.name not in BUILTIN_PRIMITIVES:
            suggestion = suggest_name(step.name, BUILTIN_PRIMITIVES)
            raise ValueError(f"there is no primitive {step.name!r}{suggestion}")
        primitive = BUILTIN_PRIMITIVES[step.name]
        if not is_installed(primitive):
            raise ValueError(f"{step.name} needs the package {primitive.requires}")
        objective = "squared_error" if "regression" in primitive.tasks else "log_loss"
        PipelineBuilder(BUILTIN_PRIMITIVES, objective, 0).build_step(step)
    if BUILTIN_PRIMITIVES[pipeline.learner.name].role != "learner":
        raise ValueError(f"a pipeline must end with a learner, not {pipeline.learner.name!r}")
