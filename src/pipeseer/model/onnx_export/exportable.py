"""Which primitives ONNX supports, and how `exportable=True` restricts a search to them."""

from functools import cache

from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.onnx_export.graph import ExportError
from pipeseer.model.onnx_export.learners import LEARNER_CONVERTERS
from pipeseer.model.onnx_export.transformers import TRANSFORMER_CONVERTERS
from pipeseer.space.grammar.grammar import Grammar, GrammarError
from pipeseer.space.primitives.selectors import ColumnSelector
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.objectives import SQUARED_ERROR


@cache
def get_exportable_primitives() -> frozenset[str]:
    """Return the names of the built-in primitives that have a converter."""
    classes = {ColumnSelector, *TRANSFORMER_CONVERTERS, *LEARNER_CONVERTERS}
    # The others wrap third-party estimators, which are slow to import and have no converter.
    specs = (
        spec for spec in BUILTIN_PRIMITIVES.values() if spec.in_thread and spec.name != "texts"
    )
    return frozenset(
        spec.name for spec in specs if type(spec.create_estimator(SQUARED_ERROR.name)) in classes
    )


def restrict_to_exportable(grammar: Grammar, previous: FittedModel | None) -> Grammar:
    """Exclude the primitives without a converter from the grammar of a table without text.

    `previous` is the model that a warm start continues, whose members may stay in the ensemble.
    """
    if previous is not None:
        check_exportable(previous)
    try:
        return grammar.excluding(set(grammar.primitives) - get_exportable_primitives())
    except GrammarError as error:
        raise GrammarError(f"with exportable=True, {error}") from None


def check_exportable(model: FittedModel) -> None:
    """Raise `ExportError`, naming each primitive and text column that ONNX does not support."""
    for submodel in model.quantile_submodels:
        check_exportable(submodel)
    names = {
        step.name for result in model.summary.member_results for step in result.pipeline.steps()
    }
    unsupported = sorted(names - get_exportable_primitives() - {"texts"})
    text_columns = model.ensemble.encoder_.get_block_names("texts")
    selected_types = {
        value
        for member in model.ensemble.members
        for key, value in member.pipeline.get_params().items()
        if key.endswith("selector__column_type")
    }
    if text_columns and selected_types & {"texts", "columns"}:
        unsupported.append(f"the free text in {', '.join(map(repr, text_columns))}")
    if unsupported:
        raise ExportError(
            f"The model uses what ONNX does not support: {'; '.join(unsupported)}. Fit a new model "
            "with exportable=True, or export to a .py script."
        )
