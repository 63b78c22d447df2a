"""`pipeseer demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import pipeseer
from pipeseer.cli import options
from pipeseer.cli.console import print_message
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import print_model_summary, print_scores

if TYPE_CHECKING:
    import pandas as pd

TARGET_NAMES = {"breast_cancer": "diagnosis", "wine": "cultivar", "diabetes": "progression"}
OUTPUT_NAMES = ("train.csv", "test.csv", "model.seer")


@click.command(short_help="Fit a dataset that is bundled with scikit-learn.")
@click.argument("name", type=click.Choice(list(TARGET_NAMES)), default="breast_cancer")
@click.option(
    "--time",
    "time_budget",
    type=options.Duration(),
    default=3,
    show_default=True,
    help="The time budget.",
)
@click.option(
    "--keep",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help=f"Save {', '.join(OUTPUT_NAMES)} here, for use with the other commands.",
)
@options.as_json
def demo(name: str, time_budget: float, output_directory: Path | None, as_json: bool) -> None:
    """Fit 75% of a small scikit-learn dataset, and score the model on the 25% holdout."""
    paths = []
    if output_directory:
        paths = [str(output_directory / file_name) for file_name in OUTPUT_NAMES]
        if existing := [path for path in paths if Path(path).exists()]:
            raise click.UsageError(f"{existing[0]} already exists. Pass another --keep directory.")
        output_directory.mkdir(parents=True, exist_ok=True)
        check_output(paths[-1], FileType.MODEL)
    from sklearn.model_selection import train_test_split

    from pipeseer.data.files import write_batches

    target, is_classification = TARGET_NAMES[name], name != "diabetes"
    frame = load_dataset(name)
    train, test = train_test_split(
        frame, random_state=0, stratify=frame[target] if is_classification else None
    )
    if not as_json:
        print_message(
            f"Predicting {target!r} from {len(train)} rows of {name}, in {time_budget:g} s at most."
        )
    estimator_class = pipeseer.AutoClassifier if is_classification else pipeseer.AutoRegressor
    model = estimator_class(time_budget=time_budget, random_state=0)
    model.fit(train.drop(columns=target), train[target])
    scores = model.evaluate(test.drop(columns=target), test[target])
    model_path = None
    if paths:
        train_path, test_path, model_path = paths
        write_batches([train], train_path)
        write_batches([test], test_path)
        model.save(model_path)
    print_model_summary(model, as_json, model_path, rows=len(train), test_scores=scores)
    if not as_json:
        print_message(f"\nScores on {len(test)} holdout rows:")
        print_scores(scores)
        print_message("\nNext, your own table: pipeseer fit train.csv --target COLUMN --time 10")


def load_dataset(name: str) -> pd.DataFrame:
    from sklearn import datasets

    if name == "diabetes":
        frame = datasets.load_diabetes(as_frame=True, scaled=False).frame
    else:
        dataset = getattr(datasets, f"load_{name}")(as_frame=True)
        frame = dataset.frame.assign(target=dataset.target_names[dataset.target])
    return frame.rename(columns={"target": TARGET_NAMES[name]})
