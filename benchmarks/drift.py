"""False alarm and detection rates of the drift checks, on the test rows of real tables.

Usage: python benchmarks/drift.py CORPUS [--tables 60]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from pipeseer.data.dataset import build_dataset
from pipeseer.model.inspection.drift import measure_drift

MAX_TRAINING_ROWS = 5000
BATCH_COUNTS = {1: 50, 10: 20, 200: 3}  # By batch size.


def measure_table(path, task, train_rows, rng):
    frame = pd.read_parquet(path)
    y = frame.pop("target")
    row_count = min(train_rows, MAX_TRAINING_ROWS)
    dataset = build_dataset(frame[:row_count], y[:row_count], classify=task != "regression")
    encoder, test = dataset.encoder, frame[train_rows:][:1000]
    reference, numbers = encoder.distributions_, encoder.transform(test)["numbers"]
    importances = {schema.name: 1 for schema in encoder.columns}
    for batch_size, batch_count in BATCH_COUNTS.items():
        for _ in range(batch_count if len(test) >= batch_size and len(reference.offset) else 0):
            rows = rng.choice(len(test), batch_size, replace=False)
            batch, index = numbers[rows], rng.integers(len(reference.offset))
            record = {"rows": batch_size, "false_warning": bool(reference.find_unit_errors(batch))}
            if batch_size > 1:
                report = measure_drift(encoder, test.iloc[rows], importances)
                record["false_drift"] = report["drifted"].any()
            offset, scale = reference.offset[index], reference.scale[index]
            values = batch[:, index] / scale + offset
            for factor in (100, 0.01) if np.nan_to_num(values).any() else ():
                batch[:, index] = (values * factor - offset) * scale
                record[f"detected_x{factor}"] = index in reference.find_unit_errors(batch)
            yield record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--tables", type=int, default=60)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    manifest = pd.read_csv(arguments.corpus / "manifest.csv").query("role == 'train'")
    tables = manifest.drop_duplicates("family").sample(arguments.tables, random_state=0)
    rng = np.random.default_rng(0)
    records = pd.DataFrame(
        record | {"table": table.name}
        for table in tables.itertuples()
        for record in measure_table(
            arguments.corpus / f"{table.name}.parquet", table.task, table.train_rows, rng
        )
    )
    rates = records.set_index(["rows", "table"]).astype(float).groupby(["rows", "table"]).mean()
    print(rates.groupby("rows").mean().to_string(float_format="{:.1%}".format))
    print("\nMost false warnings:", rates["false_warning"].nlargest(5).to_string(), sep="\n")


if __name__ == "__main__":
    main()
