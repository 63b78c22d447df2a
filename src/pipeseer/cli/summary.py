"""The model summary that `fit`, `refit` and `demo` print."""

import math
import shutil
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pipeseer.cli.console import print_json, print_message

if TYPE_CHECKING:
    import pandas as pd

    from pipeseer.estimators import AutoEstimator

LEADERBOARD_ROW_COUNT = 5


def format_score(score: float | None) -> str:
    return "" if score is None or math.isnan(score) else f"{score:.5g}"


def format_leaderboard(leaderboard: pd.DataFrame) -> list[str]:
    width = max(shutil.get_terminal_size((120, 0)).columns - 32, 40)
    lines = [f"{'score':>10} {'weight':>7} {'seconds':>8}  pipeline"]
    for row in leaderboard.head(LEADERBOARD_ROW_COUNT).itertuples():
        score = format_score(row.score)
        text = str(row.pipeline) if score else f"({row.status}) {row.pipeline}"
        text = text if len(text) <= width else text[: width - 3] + "..."
        weight = f"{row.weight:.0%}" if row.weight > 0 else ""
        lines.append(f"{score:>10} {weight:>7} {row.seconds:>8.2f}  {text}")
    status_counts = leaderboard["status"].value_counts().items()
    counts = ", ".join(f"{count:,} {status}" for status, count in status_counts)
    return [*lines, f"Pipelines: {counts}; {(leaderboard['weight'] > 0).sum()} in the ensemble."]


def get_model_fields(model: AutoEstimator) -> dict[str, Any]:
    if hasattr(model, "estimators_"):
        fields = {"task": model.findings_.task, "metric": model.metric_, "score": model.best_score_}
        return fields | {"targets": list(map(get_model_fields, model.estimators_))}
    return {
        "task": model.findings_.task,
        "target": model.target_name_,
        "classes": getattr(model, "classes_", None),
        "threshold": getattr(model, "threshold_", None),
        "metric": model.metric_,
        "score": model.best_score_,
        "shift_scores": [asdict(score) for score in model.record_.shift_scores],
        "findings": model.findings_.to_dict(),
        "leaderboard": model.leaderboard_.to_dict("records"),
    }


def print_model_summary(
    model: AutoEstimator, as_json: bool, output: str | None, **fields: Any
) -> None:
    if as_json:
        print_json({"model": output, **fields, **get_model_fields(model)})
        return
    print_message(f"{model.findings_}\n")
    if hasattr(model, "estimators_"):
        for estimator in model.estimators_:
            print_message(f"Target {estimator.target_name_!r}")
            print_search_results(estimator)
            print_message("")
        print_message(f"Mean over the targets: {format_score(model.best_score_)}")
    else:
        print_search_results(model)
    if output:
        print_message(f"Saved {output}")


def print_search_results(model: AutoEstimator) -> None:
    from pipeseer.model.threshold import describe_threshold

    print_message("\n".join(format_leaderboard(model.leaderboard_)) + "\n")
    if threshold := describe_threshold(model._get_fitted_model()):
        print_message(threshold)
    print_message(f"Expected {model.metric_} on new rows: {format_score(model.best_score_)}")
    for shifted in model.record_.shift_scores:
        print_message(f"On {shifted.description}: {format_score(shifted.score) or 'not measured'}")


def print_scores(scores: dict[str, float]) -> None:
    width = max(map(len, scores))
    for name, score in scores.items():
        print_message(f"  {name:<{width}}  {format_score(score) or 'undefined'}")


def print_saved_path(output: str, as_json: bool) -> None:
    if as_json:
        print_json({"output": output})
    else:
        print_message(f"Saved {output}")
