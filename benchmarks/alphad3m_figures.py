"""From the traces that `alphad3m.py` keeps to a table of the papers' claims, and the plots."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

TOLERANCES = {
    "score": 0.005,
    "loss": 0.01,
}  # A level is reached within this much score, or log loss.
NAMES = {
    "alphad3m": "pretrained",
    "self-play": "from scratch",
    "mcts": "plain MCTS",
    "edits": "no grammar",
    "auto-sklearn": "auto-sklearn",
    "top-ml4ml": "top 20 by ML4ML's predictor",
    "top-default": "top 20 by the default predictor",
    "top-random": "20 at random",
}
COLORS = {mode: f"C{number}" for number, mode in enumerate(NAMES)}
CLAIMS = [
    ("Grammar against none", "self-play", "edits", "finished", "2 to 3 times, the same score"),
    ("Pretrained against from scratch", "alphad3m", "self-play", "finished", "2 times"),
    ("From scratch against plain MCTS, in steps", "self-play", "mcts", "step", "fewer"),
    ("Pretrained against plain MCTS, in steps", "alphad3m", "mcts", "step", "fewer"),
    ("From scratch against auto-sklearn", "self-play", "auto-sklearn", "finished", "2 times"),
    ("Pretrained against auto-sklearn", "alphad3m", "auto-sklearn", "finished", "4 times"),
]
TOPS = ["top-ml4ml", "top-default", "top-random"]


def read_traces(directory):
    """By mode, then by table."""
    traces = {mode: {} for mode in NAMES}
    for path in sorted(directory.glob("*.csv.gz")):
        table, mode = path.name.removesuffix(".csv.gz").rsplit(".", 1)
        trace = pd.read_csv(path)
        traces[mode][table] = trace.assign(step=np.arange(1, len(trace) + 1))
    return traces


def pair_traces(traces, candidate, baseline):
    return [
        (item, traces[baseline][t])
        for t, item in traces[candidate].items()
        if t in traces[baseline]
    ]


def get_signed_metric(trace, measure):
    """Higher is better."""
    values = trace["score"] if measure == "score" else -np.log(trace["loss"] + 1e-12)
    return values.where(trace["status"] == "ok").fillna(-np.inf)


def compute_speedup(candidate, baseline, clock, measure):
    """The speedup of `candidate` to the best score that both traces reach."""
    level = (
        min(get_signed_metric(item, measure).max() for item in (candidate, baseline))
        - TOLERANCES[measure]
    )
    if level == -np.inf:
        return np.nan
    measured, other = (
        item[clock][get_signed_metric(item, measure) >= level].min()
        for item in (candidate, baseline)
    )
    return other / measured


def format_ratios(values, wins=True):
    values = np.array(values)[np.isfinite(values)]
    text = f"{np.exp(np.log(values).mean()):.2f} ({values.min():.2f} to {values.max():.2f})"
    return f"{text}, sooner on {(values > 1).sum()} of {len(values)}" if wins else text


def format_score_difference(both):
    differences = np.array(
        [candidate["score"].max() - baseline["score"].max() for candidate, baseline in both]
    )
    return f"{differences.mean():+.3f} ({differences.min():+.3f} to {differences.max():+.3f})"


def shape(trace):
    return {
        "actions offered for a pipeline": trace["actions"].mean(),
        "branching": trace["actions"].sum() / trace["depth"].sum(),
        "depth": trace["depth"].mean(),
    }


def print_table(header, rows):
    if rows:
        for row in [header, ["---"] * len(header), *rows]:
            print("| " + " | ".join(row) + " |")
        print()


def print_claims(traces):
    rows = []
    for title, candidate, baseline, clock, claim in CLAIMS:
        if both := pair_traces(traces, candidate, baseline):
            speeds = [
                format_ratios([compute_speedup(*pair, clock, measure) for pair in both])
                if measure in both[0][1]
                else ""
                for measure in TOLERANCES
            ]
            rows.append([title, claim, *speeds, format_score_difference(both)])
    print_table(["", "the paper", "times sooner, by score", "by loss", "final score"], rows)

    if both := pair_traces(traces, "self-play", "edits"):
        measured, other = (
            pd.DataFrame(map(shape, side)).mean() for side in zip(*both, strict=True)
        )
        claims = zip(measured.index, ["fewer", "0.33", "0.1"], strict=True)
        rows = [
            [
                name,
                f"{measured[name]:.1f}",
                f"{other[name]:.1f}",
                f"{measured[name] / other[name]:.2f}",
                claim,
            ]
            for name, claim in claims
        ]
        print_table(["", "with the grammar", "without", "ratio", "the paper"], rows)

    rows = []
    for mode in TOPS:
        if both := pair_traces(traces, mode, "alphad3m"):
            ends = [
                [t["finished"][get_signed_metric(t, "score").idxmax()] for t in pair]
                for pair in both
            ]
            rows.append(
                [
                    NAMES[mode],
                    format_ratios([full_trace / top for top, full_trace in ends], wins=False),
                    format_ratios([compute_speedup(*pair, "finished", "score") for pair in both]),
                    format_score_difference(both),
                    f"{np.median([top['overhead'][0] for top, _ in both]):.1f} s",
                ]
            )
    header = ["against training all", "times sooner to its own best (the paper: 3.2 to 22.9)"]
    print_table([*header, "to the same score", "final score", "median overhead"], rows)

    modes = [mode for mode in NAMES if traces[mode] and mode not in TOPS]
    rows = [
        [table, *(format_final_score(traces[mode].get(table)) for mode in modes)]
        for table in list_datasets(traces, modes)
    ]
    print_table(["final score (pipelines)", *(NAMES[mode] for mode in modes)], rows)


def format_final_score(trace):
    return "" if trace is None else f"{trace['score'].max():.3f} ({len(trace)})"


def list_datasets(traces, modes):
    return sorted({table for mode in modes for table in traces[mode]})


def plot_progress(traces, modes, clock, title, path):
    """The best score so far, a panel for each table."""
    if not (tables := list_datasets(traces, modes)):
        return
    rows = ceil(len(tables) / 4)
    figure = Figure((12, 0.9 + 2.5 * rows), layout="constrained")
    lines = {}
    for number, table in enumerate(tables, 1):
        axes = figure.add_subplot(rows, min(4, len(tables)), number, title=table)
        runs = {mode: traces[mode][table] for mode in modes if table in traces[mode]}
        for mode, trace in runs.items():
            best = trace["score"].cummax().ffill()
            (lines[NAMES[mode]],) = axes.step(trace[clock], best, where="post", c=COLORS[mode])
        finals = [trace["score"].max() for trace in runs.values()]
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_ylim(np.nanmin(finals) - 0.1, np.nanmax(finals) + 0.01)
    figure.supxlabel("seconds" if clock == "finished" else "pipelines trained")
    figure.supylabel("macro F1, or R²")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=4, title=title)
    figure.savefig(path, dpi=80)


def plot_grammar(traces, path):
    if not (both := pair_traces(traces, "self-play", "edits")):
        return
    figure = Figure((12, 3.4), layout="constrained")
    measured, other = (
        pd.DataFrame({"final score": trace["score"].max(), **shape(trace)} for trace in side)
        for side in zip(*both, strict=True)
    )
    for axes, name in zip(figure.subplots(1, 4), measured, strict=True):
        limits = (
            0.9 * min(*measured[name], *other[name]),
            1.1 * max(*measured[name], *other[name]),
        )
        axes.plot(limits, limits, c="0.8", zorder=0)
        axes.scatter(other[name], measured[name])
        axes.set(title=name, xlabel="without a grammar", ylabel="with the grammar")
    figure.savefig(path, dpi=80)


def summarize(directory):
    traces = read_traces(directory)
    if not any(traces.values()):
        raise SystemExit(f"{directory} holds no run.")
    print_claims(traces)
    plot_grammar(traces, directory / "grammar.png")
    for name, modes, clock, title in [
        ("time", ["alphad3m", "self-play", "edits", "auto-sklearn"], "finished", "Score over time"),
        ("steps", ["alphad3m", "self-play", "mcts"], "step", "The network against plain MCTS"),
        ("top", ["alphad3m", *TOPS], "finished", "Every pipeline trained, against 20 of them"),
    ]:
        plot_progress(traces, modes, clock, title, directory / f"{name}.png")
