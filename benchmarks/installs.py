"""Installs pipeseer outside the checkout in four ways, and runs the main job in each.

It needs uv, git and two interpreters: the oldest Python that pipeseer allows, and the newest. The
git URL gives the last commit, and the wheel the files as they are. Any output on standard error
fails a step, so no warning goes unseen. Last, each environment opens the models of the others.
"""

import argparse
import json
import runpy
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = {  # The Python, uv's resolution, and where pipeseer comes from.
    "old-lowest": ("old", "lowest-direct", "wheel"),
    "old-highest": ("old", "highest", "git"),
    "new-lowest": ("new", "lowest-direct", "git"),
    "new-highest": ("new", "highest", "wheel"),
}
LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "lightgbm", "skops")
TARGETS = ("churn", "value")


def run(*command, cwd=None):
    completed = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if completed.returncode or completed.stderr:
        sys.exit(f"{' '.join(completed.args)}\n{completed.stdout[-500:]}{completed.stderr}")
    return completed.stdout


def run_inside(home, function):
    """Calls a function of this file with the environment's Python, in its directory."""
    call = f"import runpy; runpy.run_path({str(Path(__file__).resolve())!r})[{function!r}]()"
    print(run(home / "venv/bin/python", "-c", call, cwd=home), end="", flush=True)


def build_wheel(directory):
    run("uv", "build", "--quiet", "--clear", "--out-dir", directory / "dist", ROOT)
    [wheel] = (directory / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT / "src")
    assert packed == set(listed.splitlines()), packed.symmetric_difference(listed.splitlines())
    print(f"{wheel.name}: {len(packed)} files, {wheel.stat().st_size / 1e6:.1f} MB")
    return wheel


def install(home, python, resolution, source):
    run("uv", "venv", "--quiet", "--clear", "--python", python, home / "venv")
    pip = ("uv", "pip", "install", "--quiet", "--python", home / "venv")
    # The dependencies come first, since uv would not count those of a wheel as direct ones.
    run(*pip, "--only-binary=:all:", f"--resolution={resolution}", "-r", ROOT / "pyproject.toml")
    run(*pip, source)


def make_customer_table(rows=500):
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    spend, plan = rng.gamma(2, 30, rows), rng.choice(["basic", "family", "pro"], rows)
    days, angry = rng.integers(0, 700, rows), rng.random(rows) < 0.3
    value = spend + 40 * (plan == "pro") + days / 10 - 50 * angry + rng.normal(0, 10, rows)
    notes = np.where(angry, "wants a refund for order {}", "asks when order {} will come")
    table = pd.DataFrame(
        {
            "spend": spend.round(2),
            "plan": plan,
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "note": [note.format(number) for number, note in enumerate(notes)],
        }
    )
    table = table.mask(rng.random(table.shape) < 0.03)
    return table.assign(churn=np.where(value < 80, "leaves", "stays"), value=value)


def compute_predictions(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def run_python_job():
    import numpy as np
    from sklearn.dummy import DummyRegressor
    from sklearn.linear_model import LinearRegression

    import pipeseer

    versions = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"  Python {sys.version.split()[0]}, {versions}")
    table = make_customer_table()
    train, test = table[:400], table[400:]
    train.drop(columns="value").to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    X, new = train.drop(columns=list(TARGETS)), test.drop(columns=list(TARGETS))
    estimators = {pipeseer.AutoClassifier: "roc_auc", pipeseer.AutoRegressor: "r2"}
    for target, (estimator, metric) in zip(TARGETS, estimators.items(), strict=True):
        model = estimator(time_budget=2, random_state=0).fit(X, train[target])
        assert "failed" not in set(model.leaderboard_["status"]), set(model.leaderboard_["reason"])
        column_types = [column.column_type for column in model.findings_.columns]
        assert column_types == ["number", "category", "date", "text"], column_types
        score = model.evaluate(new, test[target])[metric]
        assert score > 0.8, score
        expected = compute_predictions(model, new)
        np.save(f"{target}.npy", expected)
        model.save(f"{target}.seer")
        loaded = pipeseer.load(f"{target}.seer")
        np.testing.assert_array_equal(compute_predictions(loaded, new), expected)
        loaded.report(f"{target}.html")
        assert "<svg" in Path(f"{target}.html").read_text(encoding="utf-8")
        loaded.export(f"{target}.py")
        retrained = runpy.run_path(f"{target}.py")["build"]().fit(X, train[target])
        np.testing.assert_allclose(
            compute_predictions(retrained, new), expected, rtol=1e-4, atol=1e-4
        )
        print(f"  {target}: {metric} {score:.3f} from {len(model.leaderboard_)} pipelines")
    known = train.dropna()
    candidates = [DummyRegressor(), LinearRegression()]
    assert pipeseer.rank(known[["spend"]], known["value"], candidates).index.tolist() == [1, 0]


def run_cli_job(home):
    def pipeseer(arguments):
        return run(home / "venv/bin/pipeseer", *arguments.split(), cwd=home)

    pipeseer("fit train.csv --target churn --time 1 --output command.seer")
    predicted = pipeseer("predict command.seer test.csv")
    score = json.loads(pipeseer("evaluate command.seer test.csv --json"))["scores"]["roc_auc"]
    assert score > 0.8, score
    scripted = run(home / "venv/bin/python", "churn.py", "train.csv", "churn", "test.csv", cwd=home)
    assert len(predicted.splitlines()) == len(scripted.splitlines()) == 101
    print(f"  command line: roc_auc {score:.3f}")


def load_other_models():
    """A model gives the predictions that it gave where it was saved, or names the versions."""
    import numpy as np

    import pipeseer
    from pipeseer.saving import ModelFileError

    new = make_customer_table()[400:]
    for saved in sorted(Path.cwd().parent.glob("*/*.npy")):
        if saved.parent == Path.cwd():
            continue
        try:
            model = pipeseer.load(saved.with_suffix(".seer"))
        except ModelFileError as error:
            if "was saved with" not in str(error):
                raise
            print(f"  refuses: {error}")
        else:
            np.testing.assert_allclose(
                compute_predictions(model, new), np.load(saved), rtol=1e-4, atol=1e-4
            )
            print(f"  opens {saved.parent.name}/{saved.stem}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Where the environments go.")
    parser.add_argument("--old", default="python3.14", metavar="PYTHON")
    parser.add_argument("--new", required=True, metavar="PYTHON")
    steps = [*ENVIRONMENTS, "exchange"]
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    args = parser.parse_args()
    directory = args.directory.resolve()
    for name, (python, resolution, origin) in ENVIRONMENTS.items():
        if name in args.only:
            source = build_wheel(directory) if origin == "wheel" else f"git+{ROOT.as_uri()}"
            print(f"{name}, from {origin}:", flush=True)
            install(directory / name, getattr(args, python), resolution, source)
            run_inside(directory / name, "run_python_job")
            run_cli_job(directory / name)
    if "exchange" in args.only:
        for name in ENVIRONMENTS:
            print(f"{name}:", flush=True)
            run_inside(directory / name, "load_other_models")


if __name__ == "__main__":
    main()
