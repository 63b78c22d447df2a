"""TF-IDF features of word n-grams and character n-grams."""

from collections.abc import Collection, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.space.cost import Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import declare_step
from pipeseer.space.primitives.numeric import subsample_rows

MAX_VOCABULARY_ROWS = 20_000
MAX_CHARACTERS = 100  # The length of the prefix from which character n-grams are taken.
HASH_MULTIPLIER = 1_000_003


def split_words(texts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Return the words in the first 2,000 characters of each text, and each word's row index.

    Arrow releases the GIL, and is many times faster than scikit-learn's vectorizers.
    """
    lowered = pc.utf8_lower(pa.array([text[:2000] for text in texts], pa.large_string()))
    punctuation = "[[:punct:]]+"
    if not pc.all(pc.string_is_ascii(lowered)).as_py():  # Unicode classes are slow to compile.
        # In scripts without spaces between words, each character is a token.
        lowered = pc.replace_substring_regex(
            lowered, r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])", r" \1 "
        )
        punctuation = r"[\pP\pS]+"
    lists = pc.utf8_split_whitespace(pc.replace_substring_regex(lowered, punctuation, " "))
    words, rows = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
    is_nonempty = pc.binary_length(words).to_numpy() > 0
    return words.filter(is_nonempty), rows[is_nonempty]


def hash_words(words: pa.Array) -> np.ndarray:
    """Vocabularies hold hashes, because a model file must not quote rare words or sentences."""
    encoded = words.dictionary_encode()
    distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
    return pd.util.hash_array(distinct, categorize=False).view(np.int64)[encoded.indices.to_numpy()]


def hash_word_ngrams(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return hashes of the words and of adjacent pairs of words, and their row indices."""
    words, rows = split_words(texts)
    hashes, is_same_row = hash_words(words), rows[1:] == rows[:-1]
    bigrams = (hashes[:-1] * HASH_MULTIPLIER + hashes[1:])[is_same_row]
    return np.concatenate([hashes, bigrams]), np.concatenate([rows, rows[1:][is_same_row]])


def hash_character_ngrams(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return hashes of the lowercase character 2-, 3- and 4-grams, and their row indices."""
    padded = [f" {text[:MAX_CHARACTERS].lower()} " for text in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), "<u4")
    rows = np.repeat(np.arange(len(padded)), list(map(len, padded)))
    hashes, all_hashes, all_rows = codes.astype(np.int64), [], []
    for offset in (1, 2, 3):
        check_cancellation()
        hashes = hashes[:-1] * HASH_MULTIPLIER + codes[offset:]  # Overflow wraps around.
        is_same_row = rows[:-offset] == rows[offset:]
        all_hashes.append(hashes[is_same_row])
        all_rows.append(rows[offset:][is_same_row])
    return np.concatenate(all_hashes), np.concatenate(all_rows)


class NGramVectorizer(TransformerMixin, BaseEstimator):
    """Keeps each column's `max_features` most frequent terms. Above 256, the output is sparse."""

    def __init__(self, max_features: int = 128) -> None:
        self.max_features = max_features

    def _hash_terms(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return hash_word_ngrams(texts)

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.terms_: list[np.ndarray] = []
        self.idf_: list[np.ndarray] = []
        for texts in subsample_rows(X, MAX_VOCABULARY_ROWS).T:
            check_cancellation()
            self._fit_column(texts)
        return self

    def fit_transform(self, X: np.ndarray, y: Any = None) -> Any:
        if len(X) > MAX_VOCABULARY_ROWS:
            return self.fit(X).transform(X)
        self.terms_, self.idf_ = [], []
        return self._build_matrix([self._fit_column(texts) for texts in X.T], len(X))

    def transform(self, X: np.ndarray) -> Any:
        return self._build_matrix(map(self._look_up_terms, X.T, self.terms_, strict=True), len(X))

    def _fit_column(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Append a vocabulary. Return what `_look_up_terms` would, without splitting again."""
        terms, rows = self._hash_terms(texts)
        encoded = pa.array(terms).dictionary_encode()
        codes = encoded.indices.to_numpy()
        counts = np.bincount(codes)
        frequent = np.argsort(-counts, kind="stable")[: min(self.max_features, (counts > 1).sum())]
        self.terms_.append(encoded.dictionary.to_numpy()[frequent])
        self.idf_.append(
            1 + np.log1p(len(texts) / counts[frequent]) if len(frequent) else np.ones(1)
        )
        columns = np.full(len(counts), -1, np.int32)
        columns[frequent] = np.arange(len(frequent))
        return rows, columns[codes]

    def _look_up_terms(
        self, texts: np.ndarray, vocabulary: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's row index, and its index in the vocabulary or -1."""
        terms, rows = self._hash_terms(texts)
        return rows, pc.index_in(pa.array(terms), pa.array(vocabulary)).fill_null(-1).to_numpy()

    def _build_matrix(
        self, indices: Iterable[tuple[np.ndarray, np.ndarray]], row_count: int
    ) -> Any:
        blocks = []
        for (rows, columns), idf in zip(indices, self.idf_, strict=True):
            cells, counts = np.unique((rows * len(idf) + columns)[columns >= 0], return_counts=True)
            rows, columns = np.divmod(cells, len(idf))
            weights = (1 + np.log(counts)) * idf[columns]
            weights *= 3 / np.sqrt(np.bincount(rows, weights**2))[rows]
            row_offsets = rows.searchsorted(np.arange(row_count + 1))
            blocks.append(sparse.csr_array((weights, columns, row_offsets), (row_count, len(idf))))
        matrix = sparse.hstack(blocks, "csr", np.float32)
        return matrix if self.max_features > 256 else matrix.toarray()


class CharacterNGramVectorizer(NGramVectorizer):
    """Uses character n-grams as terms, which suits names, codes and misspelled words."""

    def _hash_terms(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return hash_character_ngrams(texts)


def _estimate_cost(params: Params, workload: Workload) -> TransformCost:
    rows, width, statistics = workload
    term_count = params.get("max_features", 128)
    characters = (rows + min(rows, 20_000)) * statistics["text_length"]
    # A sparse row costs about as much as 60 dense columns.
    return TransformCost(width * (term_count if term_count <= 256 else 60), characters * 6e-8)


def _estimate_character_cost(params: Params, workload: Workload) -> TransformCost:
    width, seconds = _estimate_cost(params, workload)
    return TransformCost(width, 2 * seconds)


def _has_short_strings(params: Params, step_names: Collection[str], statistics: Statistics) -> bool:
    return statistics["text_length"] <= 1.5 * MAX_CHARACTERS * statistics["texts"]


PRIMITIVES = [
    declare_step(
        "ngrams",
        "transformer",
        lambda _: NGramVectorizer(),
        uses_target=False,
        estimate_transform_cost=_estimate_cost,
    ),
    declare_step(
        "char_ngrams",
        "transformer",
        lambda _: CharacterNGramVectorizer(),
        uses_target=False,
        is_applicable=_has_short_strings,
        estimate_transform_cost=_estimate_character_cost,
    ),
]
