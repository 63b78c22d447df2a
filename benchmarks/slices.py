"""What the slice network's parts add, by replay on families that it was not trained on.

    python benchmarks/slices.py RESULTS.json [--store STORE] [--variants full static] [--folds 0]

Needs PyTorch. Finished trainings in RESULTS.json are not repeated. Losses are RMSE or the Brier
score, relative to those of a fixed order in which a pipeline may use a sixth of the CPU budget.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from pipeseer import Store
from pipeseer.prediction.pytorch import use_torch_seed
from pipeseer.training.slicing.pretrain import load_replay
from pipeseer.training.slicing.training import POLICY_STAGE, PREDICTOR_STAGE, train_slice_network
from pipeseer.training.slicing.validation import (
    CPU_BUDGETS,
    create_network_policy,
    create_order_policy,
    evaluate_policy,
)

# Each variant's training stages, by the name under which the result after it is reported.
VARIANTS = {
    "full": {"predictor": PREDICTOR_STAGE, "predictor and policy": POLICY_STAGE},
    "static": {"predictor without results": replace(PREDICTOR_STAGE, reads_results=False)},
}
# The pool's counterparts of strongest.txt, then of portfolio.txt and the specialists.
FIXED_ORDER = [0, 18, 8, 10, 7, 19, 11, 21, 20, 1, 24, 5, 25, 26, 4, 28, 9, 6, 17]
FOLD_COUNT, MAX_LOG_RATIO = 4, 0.7


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--store", type=Store, help="curves to add to the bundled ones")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--folds", type=int, nargs="+", default=range(FOLD_COUNT))
    args = parser.parse_args()
    replay, policy = load_replay(args.store, includes_bundled=True)
    tokens, families = torch.tensor(policy.tokens), replay.curves.families
    folds = torch.tensor(np.random.default_rng(1).permutation(int(families.max()) + 1))[families]
    with use_torch_seed(0):
        reference = evaluate_policy(replay, create_order_policy(FIXED_ORDER, 1 / 6))
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    for fold, variant in product(args.folds, args.variants):
        if all(str(fold) in results.get(name, {}) for name in VARIANTS[variant]):
            continue
        is_held_out, weights = folds % FOLD_COUNT == fold, None
        for name, config in VARIANTS[variant].items():
            with use_torch_seed(fold):
                weights = train_slice_network(replay, tokens, ~is_held_out, config, weights)
                losses = evaluate_policy(replay, create_network_policy(weights, tokens, config))
            log_ratios = (losses - reference)[is_held_out].double().numpy().round(4)
            results.setdefault(name, {})[str(fold)] = log_ratios.tolist()
        args.results.write_text(json.dumps(results))
    for name, by_fold in results.items():
        log_ratios = pd.DataFrame(np.vstack(list(by_fold.values())), columns=CPU_BUDGETS)
        log_ratios = log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        log_ratios["mean"] = log_ratios.mean(axis=1)
        cells = (f"{k}: {np.exp(v.mean()):.3f} ± {v.sem():.3f}" for k, v in log_ratios.items())
        print(f"{name}, {len(log_ratios)} tables.", ", ".join(cells))


if __name__ == "__main__":
    main()
