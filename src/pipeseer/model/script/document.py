"""Render the script: the model specification, followed by the definitions that it needs."""

import textwrap
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.fit_summary import FitSummary
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.script import command
from pipeseer.model.script.definitions import Namespace, Origin
from pipeseer.model.script.expressions import (
    LINE_WIDTH,
    Expression,
    Group,
    UnrepresentableValueError,
    add_prefix,
    build_expression,
    format_expression,
    iter_internal_classes,
)
from pipeseer.model.script.multi_target import MultiTargetEnsemble
from pipeseer.space.defaults import get_changed_parameters

_DISTRIBUTIONS = {"sklearn": "scikit-learn"}
_LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "sklearn", "lightgbm")
_DOCSTRING = '''"""Trains a {task}: {description}.

    model = build().fit(X, y)  # Also sample_weight= and groups=.
    model.predict(X_new)

or, from the command line, `python THIS_FILE train.csv TARGET new.csv`. Fitted on the original
{rows:,} training rows, it reproduces the predictions of the exported model.

`build` specifies the model and `columns` its input schema. Their dependencies follow.
{versions}
"""'''


def render_script(models: Sequence[FittedModel]) -> str:
    """`models` has one model for each target."""
    namespace, ensembles = Namespace(), [model.ensemble for model in models]
    builders = ["build"] if len(models) == 1 else [f"build_{i}" for i in range(len(models))]
    dependencies: list[Any] = [*iter_internal_classes(ensembles), command.train_and_predict]
    dependencies += [MultiTargetEnsemble] if len(models) > 1 else []
    for dependency in dependencies:
        namespace.add(dependency.__name__, Origin(dependency.__module__, dependency.__name__))
    for name in (
        "build",
        *builders,
        "columns",
        "members",
        "encoder",
        "splitter",
    ):  # Reserved names.
        namespace.names.setdefault(name, Origin("pipeseer", name))
    specification = [
        _render_build(name, model.ensemble, model.summary, namespace)
        for name, model in zip(builders, models, strict=True)
    ]
    if len(models) > 1:
        specification.insert(0, _render_multi_target_build(models, builders, namespace))
    specification.append(_render_columns(ensembles[0], namespace))
    heading = _render_docstring(models, namespace) + "\n\n" + namespace.render_imports()
    ending = 'if __name__ == "__main__":\n    train_and_predict(build)\n'
    return "\n\n\n".join([heading, *specification, *namespace.render_sections(), ending])


def _render_multi_target_build(
    models: Sequence[FittedModel], builders: list[str], namespace: Namespace
) -> str:
    names = (build_expression(model.target_name, namespace) for model in models)
    items: list[Expression] = [f"{name}: {f}()" for name, f in zip(names, builders, strict=True)]
    statement = Group("return MultiTargetEnsemble(", [Group("{", items, "}")], ")")
    lines = ["def build():", '    """Return the unfitted estimator of all targets."""']
    return "\n".join([*lines, format_expression(statement, 4)])


def _render_build(
    function_name: str, ensemble: WeightedEnsemble, summary: FitSummary, namespace: Namespace
) -> str:
    def build_checked(value: Any, part: str) -> Expression:
        try:
            return build_expression(value, namespace)
        except UnrepresentableValueError as error:
            raise ValueError(f"{part} cannot be exported as a script: {error}.") from None

    lines = [
        f"def {function_name}():",
        '    """Return the unfitted estimator, which takes the raw table."""',
    ]
    lines.append("    members = [")
    for member, result in zip(ensemble.members, summary.member_results, strict=True):
        expression = build_checked(member, f"The pipeline `{result.pipeline}`")
        lines.append(format_expression(expression, 8) + ",")
    lines.append("    ]")

    encoder_params = {
        name: v for name, v in get_changed_parameters(ensemble.encoder).items() if name != "columns"
    }
    encoder_args = [
        add_prefix(f"{name}=", build_checked(value, name)) for name, value in encoder_params.items()
    ]
    ensemble_params = list(get_changed_parameters(ensemble).items())[3:]
    ensemble_args = [
        add_prefix(f"{name}=", build_checked(value, name)) for name, value in ensemble_params
    ]
    statements = [
        Group("encoder = TableEncoder(", ["columns()", *encoder_args], ")"),
        add_prefix("splitter = ", build_checked(ensemble.splitter, "The splitter `cv`")),
        Group("return WeightedEnsemble(", ["encoder", "members", "splitter", *ensemble_args], ")"),
    ]
    return "\n".join([*lines, *(format_expression(statement, 4) for statement in statements)])


def _render_columns(ensemble: WeightedEnsemble, namespace: Namespace) -> str:
    statement = add_prefix("return ", build_expression(ensemble.encoder.columns, namespace))
    lines = ["def columns():", '    """Return the schema of each input column."""']
    return "\n".join([*lines, format_expression(statement, 4)])


def _render_docstring(models: Sequence[FittedModel], namespace: Namespace) -> str:
    imported = {origin.module.partition(".")[0] for origin in namespace.names.values()}
    distributions = [_DISTRIBUTIONS.get(name, name) for name in _LIBRARIES if name in imported]
    versions = (
        f"Generated by pipeseer {version('pipeseer')}, which it does not import. Library versions: "
    )
    versions += ", ".join(f"{name}=={version(name)}" for name in distributions) + "."
    count = len((ensemble := models[0].ensemble).members)
    description = "one pipeline" if count == 1 else f"a weighted ensemble of {count} pipelines"
    if len(models) > 1:
        description = f"an ensemble for each of {len(models)} targets"
    return _DOCSTRING.format(
        task="classifier" if ensemble.is_classifier else "regressor",
        description=description,
        rows=max(model.summary.row_count for model in models),
        versions=textwrap.fill(versions, LINE_WIDTH, break_on_hyphens=False),
    )
