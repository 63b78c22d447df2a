"""Render a fitted model as HTML: the full report, or a summary for notebooks."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jinja2

from pipeseer.model.fitted_model import FittedModel
from pipeseer.report import formatting
from pipeseer.report.pipelines import build_leaderboard
from pipeseer.report.summary import build_dataset_section, build_summary
from pipeseer.runtime.atomic_write import check_writable, open_atomic
from pipeseer.runtime.text import format_count


def write_report(models: Sequence[FittedModel], path: str | os.PathLike[str]) -> None:
    """Write one page, with a part for each target's model."""
    from pipeseer.report.diagnostics import build_diagnostics
    from pipeseer.report.features import build_feature_section
    from pipeseer.report.progress import build_progress_section

    def build_part(model: FittedModel) -> dict[str, Any]:
        return {
            "summary": build_summary(model),
            "dataset": build_dataset_section(model),
            "leaderboard": build_leaderboard(model),
            "progress": build_progress_section(model),
            "features": build_feature_section(model),
            "diagnostics": build_diagnostics(model),
        }

    write_page(path, "report.html", lambda: {"parts": list(map(build_part, models))})


def write_page(
    path: str | os.PathLike[str], template_name: str, build_context: Callable[[], dict[str, Any]]
) -> None:
    """Check `path` before the slow `build_context` runs, and write the rendered template."""
    if os.path.splitext(path)[1].lower() in (".pdf", ".docx", ".png", ".md"):
        raise ValueError(f"Cannot write {path}: the report is HTML, so path should end in .html.")
    check_writable(path)
    page = _load_template(template_name).render(build_context())
    with open_atomic(path) as file:
        file.write(page.encode(errors="replace"))


def render_summary(model: FittedModel) -> str:
    """Render the notebook summary, which needs no charts and no predictions."""
    return _load_template("summary.html").render(
        summary=build_summary(model),
        dataset=build_dataset_section(model),
        leaderboard=build_leaderboard(model),
    )


@cache
def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": formatting.format_number,
        "percent": formatting.format_percent,
        "format_count": format_count,
        "css": "{:.2%}".format,
    }
    return environment.get_template(name)
