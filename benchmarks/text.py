"""A timed fit against TF-IDF with a linear model, on the corpus tables that have free text.

    python benchmarks/text.py CORPUS RESULTS.csv [--embeddings]

The baseline also reads the other columns, and chooses its penalty by cross-validation. With
`--embeddings` both sides use the pretrained embeddings. Tables already in RESULTS are skipped.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from pipeseer import AutoClassifier, AutoRegressor
from pipeseer.space.primitives.pretrained import StaticEmbedder

TABLES = ["airline_tweet_sentiment", "disaster_tweets", "aqsoldb", "cardekho_price", "imdb_5000"]
TABLES += ["ramen_ratings", "spotify_likes", "titanic", "used_motorbike_price"]


def compute_loss(model, X, y, task):
    if task == "regression":
        return root_mean_squared_error(y, model.predict(X))
    probabilities = model.predict_proba(X)
    if task == "binary":
        return 1 - roc_auc_score(y, probabilities[:, 1])
    return log_loss(y, probabilities)


def create_baseline(X, text_columns, task, use_embeddings):
    numeric = list(X.select_dtypes("number"))
    categorical = [name for name in X if name not in (*numeric, *text_columns)]
    branches = [(TfidfVectorizer(ngram_range=(1, 2), min_df=2), name) for name in text_columns]
    branches.append((make_pipeline(SimpleImputer(), StandardScaler()), numeric))
    branches.append((OneHotEncoder(handle_unknown="ignore", min_frequency=5), categorical))
    if use_embeddings:
        embedder = make_pipeline(FunctionTransformer(np.asarray), StaticEmbedder())
        branches.append((embedder, text_columns))
    learner = Ridge() if task == "regression" else LogisticRegression(max_iter=200)
    parameter = "alpha" if "alpha" in learner.get_params() else "C"
    scoring = "neg_mean_squared_error" if task == "regression" else "neg_log_loss"
    grid = {parameter: [0.3, 1, 3] if task != "regression" else [1, 3, 10]}
    search = GridSearchCV(learner, grid, scoring=scoring, cv=3)
    return make_pipeline(make_column_transformer(*branches), search)


def compare_on_table(corpus, entry, seconds, use_embeddings):
    X = pd.read_parquet(corpus / f"{entry.name}.parquet")
    y, train, test = X.pop("target"), slice(entry.train_rows), slice(entry.train_rows, None)
    model = (AutoRegressor if entry.task == "regression" else AutoClassifier)(seconds)
    model.set_params(random_state=0).fit(X[train], y[train])
    loss = compute_loss(model, X[test], y[test], entry.task)
    X = X.apply(lambda column: column if column.dtype.kind in "iuf" else column.map(str))
    baseline = create_baseline(X, model.findings_.names("text"), entry.task, use_embeddings)
    return loss, compute_loss(baseline.fit(X[train], y[train]), X[test], y[test], entry.task)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--embeddings", action="store_true")
    args = parser.parse_args()
    if not args.embeddings:
        sys.modules["model2vec"] = None  # As in the core install.
    if not args.results.exists():
        args.results.write_text("table,loss,baseline_loss\n")
    finished = set(pd.read_csv(args.results).table)
    manifest = pd.read_csv(args.corpus / "manifest.csv")
    warnings.simplefilter("ignore")
    for entry in manifest[manifest.name.isin(set(args.tables) - finished)].itertuples():
        loss, baseline_loss = compare_on_table(args.corpus, entry, args.seconds, args.embeddings)
        with args.results.open("a") as file:
            print(f"{entry.name},{loss:.5g},{baseline_loss:.5g}", file=file)
    print(pd.read_csv(args.results).eval("ratio = loss / baseline_loss").to_string(index=False))


if __name__ == "__main__":
    main()
