"""Summarize one system's results from `compare.py`, against the other systems and the time budget.

The loss ratio is the geometric mean over datasets of the system's loss over the baseline's, with
0.0001 added to each loss and each ratio clipped to [0.5, 2]. A failed run, or a late run of the
system, counts as the worst ratio. Intervals are 95%, by a bootstrap over datasets, after averaging
the seeds. The speedup compares the mean measured seconds of `fit`, whatever the loss.
"""

import argparse

import numpy as np
import pandas as pd

MAX_MEMBER_RATIO = 1.25


def format_interval(log_ratios):
    resampled_means = (
        np.random.default_rng(0).choice(log_ratios, (4000, len(log_ratios))).mean(axis=1)
    )
    low, high = np.exp(np.quantile(resampled_means, [0.025, 0.975]))
    return f"{np.exp(log_ratios.mean()):.3f} ({low:.3f} to {high:.3f})"


def is_late(runs):
    return runs["fit_s"] > 1.05 * runs["budget_s"] + 0.25


def compute_log_ratios(candidate, baseline):
    """Return the mean log loss ratio of each dataset."""
    candidate = candidate[candidate["dataset"].isin(baseline["dataset"])]
    baseline_loss = (
        candidate["dataset"].map(baseline.groupby("dataset")["loss"].mean()).astype(float)
    )
    ratios = ((candidate["loss"] + 1e-4) / (baseline_loss + 1e-4)).clip(0.5, 2)
    ratios = ratios.mask(baseline_loss.isna(), 0.5).mask(
        candidate["loss"].isna() | is_late(candidate), 2
    )
    return np.log(ratios).groupby(candidate["dataset"]).mean()


def print_summary(candidate, baselines, by_table):
    budget, failed = candidate["budget_s"].iloc[0], candidate[candidate["loss"].isna()]
    print(f"\nAt {budget:g} s, {len(candidate)} runs on {candidate['dataset'].nunique()} tables:")
    seconds = candidate["fit_s"]
    print(f"  fit: median {seconds.median():.2f} s, longest {seconds.max():.2f} s")
    print(f"  late: {', '.join(candidate[is_late(candidate)]['dataset']) or 'none'}")
    print(f"  failed: {', '.join(failed['dataset']) or 'none'}")
    worse = candidate[candidate["loss"] > candidate["constant_loss"]]["dataset"]
    print(f"  worse than a constant: {', '.join(worse) or 'none'}")
    estimate_ratios = np.log(
        (candidate["expected_loss"] + 1e-4) / (candidate["loss"] + 1e-4)
    ).dropna()
    estimate_ratios = estimate_ratios.groupby(candidate["dataset"]).mean()
    print(f"  expected over test loss: {format_interval(estimate_ratios)}")
    if "member_loss" in candidate and candidate["member_loss"].notna().any():
        losses = candidate.set_index("dataset")[["loss", "member_loss"]].dropna() + 1e-4
        ratios = (losses["loss"] / losses["member_loss"]).sort_values(ascending=False)
        mean = format_interval(np.log(ratios).groupby("dataset").mean())
        largest = ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.head(5).items())
        print(f"  ensemble over best validated member: {mean}; largest: {largest}")
        print(f"    above {MAX_MEMBER_RATIO}: {(ratios > MAX_MEMBER_RATIO).sum()} of {len(ratios)}")
    table = {}
    for (system, seconds), baseline in baselines.groupby(["system", "budget_s"], dropna=False):
        if len(log_ratios := compute_log_ratios(candidate, baseline)):
            name = f"{system} at {seconds:g} s"
            table[name] = np.exp(log_ratios)
            wins = f"wins {(log_ratios < 0).sum()} of {len(log_ratios)}"
            baseline = baseline[baseline["dataset"].isin(log_ratios.index)]
            mean_seconds, failures = baseline["fit_s"].mean(), baseline["loss"].isna().sum()
            speedup = (
                mean_seconds
                / candidate[candidate["dataset"].isin(log_ratios.index)]["fit_s"].mean()
            )
            print(f"  against {name}, which took {mean_seconds:.1f} s and failed {failures} times:")
            print(f"    {wins}, loss ratio {format_interval(log_ratios)}, speedup {speedup:.1f}")
    if by_table:
        print(pd.DataFrame(table).round(3).to_string())


def draw_panel(axes, runs, system, baseline):
    """Plot each system's loss ratio to `baseline` against its measured time."""
    for index, (name, system_runs) in enumerate(runs.groupby("system", observed=False)):
        timed = system_runs if name == system else system_runs.assign(budget_s=np.inf)
        points = [
            (
                budget_runs["fit_s"].mean(),
                np.exp(compute_log_ratios(timed.loc[budget_runs.index], baseline).mean()),
            )
            for _, budget_runs in system_runs.groupby("budget_s")
        ]
        if points:
            axes.plot(*zip(*points, strict=True), marker="o", color=f"C{index}", label=name)
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="mean seconds that fit took")
    axes.set_title(f"{runs['dataset'].nunique()} tables")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)


def save_plot(runs, system, reference, path):
    """Draw a panel for each set of datasets, with every system and budget that covers it."""
    from matplotlib.figure import Figure

    runs = runs.astype({"system": "category"})
    groups = [group for _, group in runs.groupby(["system", "budget_s"], observed=True)]
    dataset_sets = sorted({frozenset(group["dataset"]) for group in groups}, key=len, reverse=True)
    baseline = runs[runs["system"] == reference]
    baseline = baseline[baseline["budget_s"] == baseline["budget_s"].max()]
    figure = Figure(figsize=(2 + 4.5 * len(dataset_sets), 4.5), layout="constrained")
    panels = figure.subplots(1, len(dataset_sets), sharey=True, squeeze=False)[0]
    for axes, tables in zip(panels, dataset_sets, strict=True):
        covering = pd.concat(group for group in groups if tables <= set(group["dataset"]))
        draw_panel(axes, covering[covering["dataset"].isin(tables)], system, baseline)
    panels[0].set_ylabel(f"test loss over {reference}'s at {baseline['budget_s'].max():g} s")
    handles = (line for axes in panels for line in axes.get_legend_handles_labels()[0])
    lines = {line.get_label(): line for line in handles}
    figure.legend(handles=list(lines.values()), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", help="CSV files from compare.py")
    parser.add_argument("--system", default="pipeseer")
    parser.add_argument("--budgets", type=float, nargs="+", help="only these budgets of the system")
    parser.add_argument("--without", nargs="+", default=[], help="tables to leave out")
    parser.add_argument("--by-table", action="store_true")
    parser.add_argument("--plot", help="an image of loss against time, for all systems")
    parser.add_argument("--reference", default="autogluon_best", help="whose loss is 1 in the plot")
    args = parser.parse_args()
    runs = pd.concat(map(pd.read_csv, args.results), ignore_index=True)
    runs = runs[~runs["dataset"].isin(args.without)]
    for budget, candidate in runs[runs["system"] == args.system].groupby("budget_s"):
        if budget in (args.budgets or [budget]):
            print_summary(candidate, runs[runs["system"] != args.system], args.by_table)
    if args.plot:
        save_plot(runs, args.system, args.reference, args.plot)


if __name__ == "__main__":
    main()
