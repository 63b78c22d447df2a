"""The leaderboard, and a diagram of each ensemble member."""

from collections import Counter
from typing import Any

from pipeseer.model.fitted_model import FittedModel
from pipeseer.space.pipeline import Chain, StepSpec

MAX_LEADERBOARD_ROWS = 200


def build_leaderboard(model: FittedModel) -> dict[str, Any]:
    summary = model.summary
    weights = dict(
        zip(summary.member_indices, (m.weight for m in model.ensemble.members), strict=True)
    )
    rows: list[dict[str, Any]] = []
    for rank, index in enumerate(summary.rank_entries(model.metric.sign), 1):
        entry = summary.entries[index]
        if rank <= MAX_LEADERBOARD_ROWS or index in weights:
            pipeline = entry.result.pipeline
            rows.append(
                {
                    "rank": rank,
                    "entry": entry,
                    "weight": weights.get(index, 0.0),
                    "features": " ".join(map(str, pipeline.features)),
                    "diagram": _build_diagram(pipeline.features),
                }
            )
    return {
        "rows": rows,
        "members": sorted((row for row in rows if row["weight"]), key=lambda row: -row["weight"]),
        "evaluation_count": len(summary.entries),
        "statuses": Counter(entry.result.status for entry in summary.entries).most_common(),
        "has_predicted_scores": any(entry.predicted_score is not None for entry in summary.entries),
    }


def _build_diagram(chain: Chain) -> list[Any]:
    """Convert each union to the list of its branches."""
    return [
        node if isinstance(node, StepSpec) else list(map(_build_diagram, node.branches))
        for node in chain
    ]
