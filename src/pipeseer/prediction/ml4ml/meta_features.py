"""Encode a dataset with pymfe's five standard groups of meta-features."""

import warnings
from collections.abc import Sequence

import numpy as np
from pymfe.mfe import MFE

from pipeseer.data.blocks import BLOCK_NAMES, Blocks
from pipeseer.evaluation.splitting import subsample_indices
from pipeseer.prediction.ml4ml.matrix import build_ordinal_matrix
from pipeseer.runtime.threads import limit_blas_threads

GROUPS = ("general", "statistical", "info-theory", "model-based", "landmarking")
SUMMARIES = ("mean", "sd", "min", "median", "max")
MAX_ROWS, MAX_COLUMNS = 1000, 30
QUANTILES = (0.2, 0.4, 0.6, 0.8)


def extract_meta_features(blocks: Blocks, y: np.ndarray) -> dict[str, float]:
    """Return the finite meta-features of a sample, and counts for the whole dataset.

    Most require class labels, so a regression target is binned into quintiles.
    """
    rows = subsample_indices(np.arange(len(y)), MAX_ROWS)
    X = build_ordinal_matrix(blocks, rows)
    X = X[:, subsample_indices(np.arange(X.shape[1]), MAX_COLUMNS)]
    labels = y[rows] if y.dtype.kind == "i" else np.digitize(y[rows], np.quantile(y, QUANTILES))
    try:
        features = _run_pymfe(GROUPS, X, labels)
    except IndexError:  # From discriminant analysis, if no column varies within a class.
        features = _run_pymfe([group for group in GROUPS if group != "landmarking"], X, labels)
    features |= {name: blocks[name].shape[1] for name in BLOCK_NAMES}
    features |= {"rows": len(y), "blanks": np.isnan(blocks["numbers"]).sum() / len(y)}
    return {name: float(f"{value:.5g}") for name, value in features.items() if np.isfinite(value)}


def _run_pymfe(groups: Sequence[str], X: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    state = np.random.get_state()  # pymfe seeds NumPy's global generator.
    try:
        with warnings.catch_warnings(action="ignore"), limit_blas_threads():
            extractor = MFE(groups, summary=SUMMARIES, num_cv_folds=2, random_state=0)
            extractor.fit(X, labels, cat_cols=None, suppress_warnings=True)
            names, values = extractor.extract(suppress_warnings=True)
    finally:
        np.random.set_state(state)
    return dict(zip(names, np.real(values), strict=True))
