"""`pipeseer portfolio`: builds a fixed order of pipelines from collected runs."""

from pathlib import Path

import click

from pipeseer.cli.console import print_message
from pipeseer.cli.options import create_output_option
from pipeseer.cli.outputs import FileType, check_output


@click.command(context_settings={"show_default": True})
@click.argument("store_path", metavar="STORE", type=click.Path(exists=True, dir_okay=False))
@click.option("--pool", default="core", metavar="FILE|NAME", help="The pool that was collected.")
@create_output_option(default="portfolio.txt", help="The portfolio file.")
def portfolio(store_path: str, pool: str, output: str) -> None:
    """Order a pool's pipelines by replaying STORE's runs.

    Prints the regret of each ordering against the ensemble of the whole pool, on held-out dataset
    families, and writes the best ordering.
    """
    check_output(output, FileType.PORTFOLIO, store_path, pool)

    import numpy as np

    from pipeseer.provenance.store import Store, StoreError
    from pipeseer.runtime.atomic_write import open_atomic
    from pipeseer.space.grammar.grammar import Grammar
    from pipeseer.training import portfolio as ordering
    from pipeseer.training.pool import read_pool

    pipelines = read_pool(pool)
    try:
        with Store(store_path, create=False) as store:
            pool_runs = ordering.PoolRuns.from_store(store, pipelines)
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    log_ratios = ordering.validate_variants(pool_runs, pipelines)
    print_message(
        f"Test loss above the whole pool's ensemble, by core seconds: "
        f"{len(pool_runs.families)} tables of {len(set(pool_runs.families))} held-out families"
    )
    budgets = "".join(f"{budget:>6g} s" for budget in ordering.BUDGETS)
    print_message(f"{'':20}{budgets}{'mean':>8}  against one order")
    for name, ratios in log_ratios.items():
        means = np.expm1([*ratios.mean(axis=0), ratios.mean()])
        difference, standard_error = ordering.compare_variant(log_ratios, name)
        comparison = (
            "" if name == ordering.SINGLE_ORDER else f"  {difference:+.2%} +/- {standard_error:.2%}"
        )
        print_message(f"{name:20}{''.join(f'{mean:>+8.2%}' for mean in means)}{comparison}")

    best = ordering.select_variant(log_ratios)
    orders = ordering.build_orders(pool_runs, pipelines, [(), *ordering.VARIANTS[best]])
    with open_atomic(Path(output)) as file:
        file.write(ordering.format_portfolio(orders, pipelines).encode())
    print_message(f"{output}: {best}")
    for index in sorted(set().union(*orders.values())):
        if Grammar.default().derive(pipelines[index]) is None:
            print_message(
                f"Warning: the default grammar cannot derive {pipelines[index]}", err=True
            )
