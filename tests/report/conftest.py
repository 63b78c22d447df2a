"""A model of each task, on a table whose names and labels look like markup."""

import numpy as np
import pandas as pd
import pytest

from pipeseer import AutoClassifier, AutoRegressor

FAST_PARAMS = {"time_budget": None, "max_evaluations": 2, "cv": 2, "random_state": 0}


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    words = ["good", "fine", "late", "broken", "cheap", "quick", "the", "parcel", "was", "very"]
    columns = {
        "cost in $ or $^_ <b>net</b>": rng.normal(size=360),
        "都市 مدينة": rng.choice(["<img src=x>", "東京", "$a$"], 360),
        "long_name_" * 12: pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=360), "D"),
        "review": [" ".join(rng.choice(words, 8)) for _ in range(360)],
        "same": 1,
    }
    X = pd.DataFrame(columns)
    days = (X.iloc[:, 2] - X.iloc[:, 2].min()).dt.days
    target = X.iloc[:, 0] + 2 * (X.iloc[:, 1] == "東京") + days / 300 + rng.normal(0, 0.3, 360)
    return X, target.rename("<script>price</script>")


@pytest.fixture(scope="session")
def models(table):
    X, target = table
    binary = target.gt(3).map({True: "<u>dear</u>", False: "$cheap$"})
    bands = pd.qcut(target, 12, labels=[f"<s>等級 {n:02}</s>" for n in range(12)])
    return {
        "regression": AutoRegressor(**FAST_PARAMS).fit(X, target),
        "binary": AutoClassifier(**FAST_PARAMS, metric="f1", pos_label="<u>dear</u>").fit(
            X, binary
        ),
        "multiclass": AutoClassifier(**FAST_PARAMS).fit(X, bands, np.linspace(1, 2, len(X))),
    }


@pytest.fixture(scope="session")
def pages(models, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    for task, model in models.items():
        model.report(directory / f"{task}.html")
    return {task: directory / f"{task}.html" for task in models}
