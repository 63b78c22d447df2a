"""Write synthetic tables and their manifest into a directory, for `compare.py`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd


def compute_signal(X, rng):
    """Main effects, products, sinusoids and steps of the first twenty columns, at unit variance."""
    total = X[:, :10] @ rng.normal(0, 0.4, 10)
    for _ in range(5):
        a, b, c = X[:, rng.choice(20, 3, replace=False)].T
        total += 0.6 * a * b + 0.6 * np.sin(2 * c + a) + 1.0 * ((a > 0.3) & (c < 0)) * np.sign(b)
    return total / total.std()


def build_frame(X, target):
    return pd.DataFrame(X).add_prefix("x").assign(target=target)


def make_interactions(row_count, rng, columns=50):
    X = rng.normal(size=(row_count, columns))
    return build_frame(
        X, (2 * compute_signal(X, rng) + rng.logistic(size=row_count) > 0).astype(int)
    )


def make_categorical(row_count, rng):
    """Half numeric columns, half categorical with 3 to 50,000 skewed categories."""
    X = rng.normal(size=(row_count, 25))
    total, columns = compute_signal(X, rng), {}
    for i, size in enumerate(np.geomspace(3, 50_000, 25).astype(int)):
        codes = (size * rng.random(row_count) ** 2).astype(int)
        total += rng.normal(0, 0.3, size)[codes] * (X[:, i] if i % 4 == 0 else 1)
        columns[f"c{i}"] = np.char.add("level ", np.arange(size).astype(str))[codes]
    return build_frame(X, total + rng.normal(size=row_count)).assign(**columns)


def make_wide(row_count, rng):
    return make_interactions(row_count, rng, columns=10_000)


def make_many_classes(row_count, rng):
    y = rng.integers(200, size=row_count)
    return build_frame(rng.normal(size=(200, 30))[y] + rng.normal(0, 1.5, (row_count, 30)), y)


def make_ten_classes(row_count, rng):
    X = rng.normal(size=(row_count, 50))
    scores = np.column_stack([2 * compute_signal(X, rng) for _ in range(10)])
    return build_frame(X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))


def make_noisy(row_count, rng, task):
    X = rng.normal(size=(row_count, 20))
    latent = 0.7 * compute_signal(X, rng) + rng.normal(size=row_count)
    edges = {"binary": [0], "multiclass": [-0.5, 0.5]}
    return build_frame(X, np.digitize(latent, edges[task]) if task in edges else latent)


def describe_noisy_dataset(index):
    task = ["binary", "multiclass", "regression"][index % 3]
    return f"noisy_{index}", task, 100 + 40 * index, 20_000, lambda n, rng: make_noisy(n, rng, task)


# By role: name, task, training rows, test rows, generator.
TABLES = {
    "million": [
        ("interactions_1m", "binary", 1_000_000, 100_000, make_interactions),
        ("categories_1m", "regression", 1_000_000, 100_000, make_categorical),
    ],
    "deadline": [
        ("interactions_100k", "binary", 100_000, 20_000, make_interactions),
        ("categories_100k", "regression", 100_000, 20_000, make_categorical),
        ("ten_classes_100k", "multiclass", 100_000, 20_000, make_ten_classes),
    ],
    "extreme": [
        ("wide", "binary", 2_000, 1_000, make_wide),
        ("many_classes", "multiclass", 20_000, 5_000, make_many_classes),
    ],
    "noisy": [describe_noisy_dataset(index) for index in range(10)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    directory.mkdir(parents=True, exist_ok=True)
    manifest = []
    for role, tables in TABLES.items():
        for name, task, train_rows, test_rows, make in tables:
            rng = np.random.default_rng(len(manifest))
            make(train_rows + test_rows, rng).to_parquet(directory / f"{name}.parquet")
            manifest.append({"name": name, "role": role, "task": task, "train_rows": train_rows})
    pd.DataFrame(manifest).to_csv(directory / "manifest.csv", index=False)


if __name__ == "__main__":
    main()
