import copy
import html
import re
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from pipeseer import AutoClassifier, AutoRegressor, load
from pipeseer.model.fit_summary import BaselineComparison, ValidationSample
from pipeseer.report.charts import CompactFormatter
from pipeseer.report.diagnostics import build_confusion_matrix
from pipeseer.report.formatting import format_number, format_percent
from pipeseer.report.summary import bootstrap_score_interval, build_summary
from pipeseer.tasks.metrics import Metric

pytestmark = pytest.mark.filterwarnings("ignore::pipeseer.data.findings.LeakWarning")
FAST_PARAMS = {"time_budget": None, "max_evaluations": 1, "cv": 2, "random_state": 0}


def extract_text(page):
    page = page if isinstance(page, str) else page.read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<.*?>", " ", page)).split())


def replace_summary(model, **changes):
    model = copy.copy(model)
    model.record_ = replace(model.record_, **changes)
    return model


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_sections_appear_in_order_and_markup_is_escaped(models, pages, table, task):
    model, text = models[task], extract_text(pages[task])
    last = ["Residuals"] if task == "regression" else ["Confusion", "ROC curve", "Calibration"]
    headings = [
        format_number(model.best_score_),
        "95% interval",
        "Constant baseline",
        "Default LightGBM",
    ]
    headings += ["same constant", "Score over time", "Leaderboard"]
    headings += ["<pipeline> ::=", "Permutation importance", "Partial dependence", *last]
    offsets = [text.index(part) for part in headings]
    assert offsets == sorted(offsets)
    assert text.count("Derivation, in") == len(model.blend_.members)
    assert all(name in text for name in table[0])
    assert "against measured" in text
    assert not re.search(r"<(script|img|u|s)\b|<b>net", pages[task].read_text(encoding="utf-8"))


def test_predicted_scores_and_baseline_are_shown(models, tmp_path):
    entries = models["regression"].record_.entries
    entries = [replace(entry, predicted_score=entry.score + 0.25) for entry in entries]
    model = replace_summary(
        models["regression"], entries=entries, reference=BaselineComparison(2.0, 1.5, 180)
    )
    model.report(tmp_path / "r.html")
    text = extract_text(tmp_path / "r.html")
    assert "The median absolute error is 0.25." in text
    assert "25% better This model 1.500 LightGBM 2.000 Both on the same 180 validation rows" in text


def test_worse_and_missing_baselines_are_reported(models):
    model = models["binary"]
    worse_model = replace_summary(model, reference=BaselineComparison(0.9, 0.8, 180))
    assert "LightGBM: 0.10 worse" in extract_text(worse_model._repr_html_())
    assert "LightGBM: not measured" in extract_text(
        replace_summary(model, reference=None)._repr_html_()
    )


def test_f1_constant_baseline_predicts_positive_class(models, table):
    positive_rate = table[1].gt(3).mean()
    assert positive_rate < 0.5
    assert build_summary(models["binary"]._get_fitted_model())["constant"]["scores"][
        1
    ] == pytest.approx(2 / (1 + 1 / positive_rate))


def test_accuracy_interval_matches_binomial_interval():
    y, labels = np.zeros(900, int), (np.arange(900) < 180).astype(int)
    rows = ValidationSample(y, np.eye(2)[labels], None, {}, y[:0])
    metric, margin = Metric("accuracy", np.arange(2), 1), 1.96 * (0.8 * 0.2 / 900) ** 0.5
    interval = bootstrap_score_interval(metric, rows, labels, 0.81)
    assert interval == pytest.approx((0.81 - margin, 0.81 + margin), abs=0.01)
    assert bootstrap_score_interval(metric, rows, labels, 0.999)[1] == 1
    assert bootstrap_score_interval(metric, rows, y, 1.0) is None


def test_confusion_matrix_uses_tuned_threshold(models):
    ensemble, rows = models["binary"].blend_, models["binary"].record_.held_out
    expected = confusion_matrix(
        rows.y, (rows.predictions * ensemble.decision_weights).argmax(axis=1)
    )
    assert build_confusion_matrix(ensemble, rows, np.ones(360))["counts"] == expected.tolist()
    truncated = build_confusion_matrix(
        models["multiclass"].blend_, models["multiclass"].record_.held_out, np.ones(360)
    )
    assert truncated["labels"][-1] == "(others)"
    assert np.sum(truncated["counts"], axis=1).tolist() == [30] * 9 + [90]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("estimator", "X", "y"),
    [
        (AutoRegressor, np.ones((20, 2)), np.arange(20.0)),
        (AutoRegressor, np.arange(20.0)[:, None] % 7, np.full(20, 3.5)),
        (AutoClassifier, np.arange(20.0)[:, None] % 3, np.arange(20) == 0),
    ],
)
def test_uninformative_model_gets_warning(estimator, X, y, tmp_path, models):
    estimator(**FAST_PARAMS).fit(X, y).report(tmp_path / "r.html")
    text = extract_text(tmp_path / "r.html")
    assert "do not show that this model is better than a constant" in text
    assert not re.search(r"\b(nan|inf)\b", text)
    assert not build_summary(models["regression"]._get_fitted_model())["is_inconclusive"]


def test_scorer_that_reads_features_has_no_interval(table):
    def relative_error(model, X, y):
        return -np.mean(np.abs(model.predict(X) - y) * X["same"].to_numpy())

    model = AutoRegressor(**FAST_PARAMS, metric=relative_error).fit(*table)
    answer = build_summary(model._get_fitted_model())
    assert (answer["metric"], answer["interval"]) == ("relative_error", None)


def test_loaded_model_report_is_identical_under_any_rcparams(models, tmp_path, monkeypatch):
    monkeypatch.setattr("time.process_time", float)  # Disables the CPU time limits.
    models["regression"].report(tmp_path / "before.html")
    models["regression"].save(tmp_path / "m.seer")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        before = dict(matplotlib.rcParams.copy().find_all("^(?!backend)"))
        load(tmp_path / "m.seer").report(tmp_path / "r.html")
        assert dict(matplotlib.rcParams.find_all("^(?!backend)")) == before
    assert extract_text(tmp_path / "r.html") == extract_text(tmp_path / "before.html")


def test_summary_skips_matplotlib_and_report_skips_pyplot(models, tmp_path):
    models["regression"].save(tmp_path / "m.seer")
    script = (
        "import sys, pipeseer; model = pipeseer.load('m.seer'); model._repr_html_();"
        "print('matplotlib' in sys.modules); model.report('r.html');"
        "print('matplotlib.pyplot' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["False", "False"]


def test_notebook_shows_summary_when_fitted(models):
    model = models["regression"]
    text = extract_text(model._repr_mimebundle_()["text/html"])
    assert f"{format_number(model.best_score_)} expected RMSE" in text
    assert "for <script>price</script>" in text
    assert "sk-container" in AutoRegressor()._repr_mimebundle_()["text/html"]


def test_report_supports_time_series_validation(tmp_path):
    X = pd.DataFrame({"day": np.arange(200), "size": np.random.default_rng(0).normal(size=200)})
    model = AutoRegressor(**FAST_PARAMS, time_column="day").fit(X, 5 * X["size"])
    model.report(tmp_path / "r.html")
    assert "Permuting size raises the RMSE" in extract_text(tmp_path / "r.html")
    np.testing.assert_allclose(model.explain(X[:3]).sum(axis=1), model.predict(X[:3]))


def test_extreme_dates_are_plotted(tmp_path):
    days = np.resize(np.array(["0001-01-01", "2020-05-01", "9999-12-31"], "datetime64[s]"), 90)
    y = np.resize([0.0, 5, 9], 90) + np.random.default_rng(0).normal(size=90)
    AutoRegressor(**FAST_PARAMS).fit(pd.DataFrame({"until": days}), y).report(tmp_path / "r.html")
    assert 'aria-label="Chart: until"' in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_number_formatting():
    values = [0.41049, -53773.2, 1.5e-7, 0, None, np.nan]
    assert list(map(format_number, values)) == ["0.4105", "−53,773", "1.500e−07", "0", "–", "–"]
    fractions = [0, 1e-5, 0.0512, 0.5, 0.9962, 0.99999]
    assert list(map(format_percent, fractions)) == ["0%", "<0.1%", "5.1%", "50%", "99.6%", ">99.9%"]
    assert CompactFormatter().format_ticks([-2e5, 0, 2e5]) == ["−200k", "0", "200k"]
    assert CompactFormatter().format_ticks([2010, 2015]) == ["2010", "2015"]
    assert CompactFormatter().format_ticks([0.15, 0.2]) == ["0.15", "0.20"]


def test_interval_mentions_groups(table, pages, tmp_path):
    X, amount = table
    model = AutoRegressor(**FAST_PARAMS).fit(X.iloc[:, :1], amount, groups=np.arange(len(X)) // 10)
    model.report(tmp_path / "grouped.html")
    assert "These rows are grouped" in extract_text(tmp_path / "grouped.html")
    assert "These rows are grouped" not in extract_text(pages["regression"])
