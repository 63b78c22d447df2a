"""How long ranking takes: 10,000 pipelines of the grammar, and 50 of scikit-learn on 2,000 rows."""

import argparse
import time
import warnings
from itertools import islice, product
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn import preprocessing as scaling
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from pipeseer import Grammar, Ranker, rank
from pipeseer.search.random import RandomSearch

STEPS = [
    scaling.StandardScaler(),
    scaling.MinMaxScaler(),
    scaling.RobustScaler(),
    scaling.QuantileTransformer(n_quantiles=100),
    PCA(0.99),
]
LEARNERS = [
    linear_model.LogisticRegression(),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(),
    svm.SVC(),
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(),
    ensemble.ExtraTreesClassifier(),
    ensemble.AdaBoostClassifier(),
    ensemble.HistGradientBoostingClassifier(),
    neural_network.MLPClassifier(),
]


def time_call(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def compute_cv_score(pipeline, X, y):
    with warnings.catch_warnings(action="ignore"):
        return cross_val_score(pipeline, X, y, cv=3).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="+", help="classification tables of numbers")
    args = parser.parse_args()
    pipelines = [make_pipeline(SimpleImputer(), *pair) for pair in product(STEPS, LEARNERS)]
    proposals = iter(RandomSearch(Grammar.default(), 0).ask, None)
    grammar_pipelines = [proposal.pipeline for proposal in islice(proposals, 10_000)]
    with Parallel(2) as parallel:
        for name in args.tables:
            X = pd.read_parquet(args.directory / f"{name}.parquet")[:2000]
            y = X.pop("target")
            ranking, rank_seconds = time_call(rank, X, y, pipelines, "accuracy")
            _, grammar_seconds = time_call(Ranker(X, y).rank, grammar_pipelines)
            parallel(
                delayed(compute_cv_score)(pipelines[1], X, y) for _ in range(4)
            )  # Starts the workers.
            scores, train_seconds = time_call(
                parallel, [delayed(compute_cv_score)(p, X, y) for p in pipelines]
            )
            error = (ranking["predicted_score"] - pd.Series(scores)).abs().mean()
            top = max(scores[index] for index in ranking.index[:5]) / max(scores)
            print(
                f"{name}: 10,000 in {grammar_seconds:.3f} s; 50 in {rank_seconds:.2f} s, "
                f"{rank_seconds / train_seconds:.1%} of "
                f"{train_seconds:.1f} s; error {error:.3f}; the top 5 reach {top:.1%} of the best"
            )


if __name__ == "__main__":
    main()
