"""`pipeseer pretrain`: trains the policy network, the predictor or the slice policy on a store."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipeseer.cli.console import print_message
from pipeseer.cli.options import create_output_option
from pipeseer.cli.outputs import FileType, check_output

if TYPE_CHECKING:
    from pipeseer.training.pretrain import PretrainingResult


@click.command(short_help="Train the policy network or the predictor on a store.")
@click.argument("store_path", metavar="STORE", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--grammar",
    "grammar_names",
    multiple=True,
    metavar="FILE|NAME",
    help="A grammar to learn. Repeatable.  [default: default and alphad3m]",
)
@click.option("--predictor", is_flag=True, help="Train the predictor of scores and costs instead.")
@click.option("--slices", is_flag=True, help="Train the slice policy instead.")
@click.option(
    "--steps", type=click.IntRange(1), metavar="N", help="Training steps of either of those."
)
@click.option("--from-scratch", is_flag=True, help="Learn from the runs in STORE alone.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="The random seed."
)
@create_output_option(help="Write the weights here, not into STORE.")
def pretrain(
    store_path: str,
    grammar_names: tuple[str, ...],
    predictor: bool,
    slices: bool,
    steps: int | None,
    from_scratch: bool,
    seed: int,
    output: str | None,
) -> None:
    """Train the policy and value network by self-play on the runs in STORE.

    Prints a comparison with uniform priors on held-out dataset families, and saves
    the weights in STORE, where `fit --store` finds them.
    """
    if predictor and grammar_names:
        raise click.UsageError("The predictor learns from all runs, so it takes no --grammar.")
    if slices and (predictor or grammar_names):
        raise click.UsageError("--slices excludes --predictor and --grammar.")
    if steps and not (predictor or slices):
        raise click.UsageError("--steps needs --predictor or --slices.")
    if output is not None:
        check_output(output, FileType.WEIGHTS, store_path, *grammar_names)

    from pipeseer.prediction.pytorch import require_packages
    from pipeseer.prediction.surrogate import SURROGATE_ATTACHMENT_NAME
    from pipeseer.provenance.store import Store, StoreError
    from pipeseer.runtime.atomic_write import open_atomic
    from pipeseer.search.policy import ATTACHMENT as POLICY
    from pipeseer.search.slicing.policy import SLICE_POLICY_ATTACHMENT_NAME
    from pipeseer.space.grammar.grammar import resolve_grammar
    from pipeseer.training import pretrain as training

    grammars = {name: resolve_grammar(name) for name in grammar_names}
    lines: list[str] = []
    try:
        with Store(store_path, create=False) as store:
            if slices:
                require_packages("Pretraining")
                from pipeseer.training.slicing.pretrain import pretrain_slice_policy

                policy, table_count = pretrain_slice_policy(
                    store, steps, from_scratch=from_scratch, seed=seed
                )
                name, content = SLICE_POLICY_ATTACHMENT_NAME, policy.to_bytes()
                outcome = f"a policy learned from {table_count:,} table{'s' * (table_count > 1)}"
            elif predictor:
                surrogate, table_count = training.pretrain_predictor(
                    store, steps, from_scratch=from_scratch, seed=seed
                )
                name, content = SURROGATE_ATTACHMENT_NAME, surrogate.to_bytes()
                outcome = f"a predictor learned from {table_count:,} table{'s' * (table_count > 1)}"
            else:
                result = training.pretrain(store, grammars, from_scratch=from_scratch, seed=seed)
                name, content = POLICY, result.network.to_bytes()
                lines, outcome = (
                    format_comparison(result),
                    f"weights learned from {result.run_count:,} runs",
                )
            if output is None:
                store.attach(name, content)
            else:
                with open_atomic(Path(output)) as file:
                    file.write(content)
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    print_message("\n".join([*lines, f"{output or store_path}: {outcome}"]))


def format_comparison(result: PretrainingResult) -> list[str]:
    import numpy as np

    from pipeseer.training.pretrain import EVALUATION_COUNTS, FAMILY_PARTITION_COUNT

    if not result.comparisons:
        return [
            "Nothing was left out to compare on: that needs "
            f"{FAMILY_PARTITION_COUNT} families of tables."
        ]
    lines = [
        "Loss above the best recorded pipeline's, by pipelines tried, on the "
        f"{result.held_out_count} of {result.family_count} families that were left out",
        " " * 18 + "".join(f"{count:>8}" for count in EVALUATION_COUNTS),
    ]
    for comparison in result.comparisons:
        lines.append(f"{comparison.grammar}, tables: {len(comparison.network_regrets)}")
        for name, regrets in [
            ("uniform priors", comparison.uniform_regrets),
            ("the network", comparison.network_regrets),
        ]:
            means = np.expm1(regrets.mean(axis=0))
            lines.append(f"  {name:16}" + "".join(f"{mean:>+8.1%}" for mean in means))
    return lines
