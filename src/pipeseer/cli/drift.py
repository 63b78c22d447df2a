"""`pipeseer drift`."""

import click

from pipeseer.cli import options
from pipeseer.cli.console import print_json, print_message

DRIFT_EXIT_STATUS = 3
MAX_PRINTED_COLUMNS = 20


@click.command(short_help="Compare new rows with the training data.")
@options.model
@options.table
@click.option(
    "--fail-above",
    type=click.FloatRange(0),
    metavar="PSI",
    help=f"Exit with {DRIFT_EXIT_STATUS} if the drifted columns' weighted PSI is above this.",
)
@options.as_json
def drift(
    model_file: str,
    trust: tuple[str, ...],
    table: str,
    file_options: options.FileOptions,
    fail_above: float | None,
    as_json: bool,
) -> None:
    """Measure each column's drift between the training data of MODEL and TABLE.

    The measure is the population stability index (PSI), weighted by feature importance.
    """
    from pipeseer.cli.columns import read_features

    model = options.load_model(model_file, trust)
    X = read_features(model, table, file_options)
    report = model.check_drift(X).reset_index()
    drifted = report[report["drifted"]]
    total = float(drifted["weighted_psi"].sum())
    if as_json:
        print_json({"rows": len(X), "weighted_psi": total, "columns": report.to_dict("records")})
    else:
        print_message(
            f"Drifted columns: {len(drifted):,} of {len(report):,}, in {len(X):,} rows. "
            f"Their weighted PSI is {total:.3f}."
        )
        if len(drifted):
            shown = drifted.head(MAX_PRINTED_COLUMNS).drop(columns=["drifted", "p_value", "type"])
            print_message(shown.to_string(index=False, na_rep="", float_format="{:.3g}".format))
    if fail_above is not None and total > fail_above:
        raise SystemExit(DRIFT_EXIT_STATUS)
