"""The experiments that `objectives.py` and `objective_peers.py` share."""

import numpy as np
import pandas as pd

LEVELS = [0.1, 0.5, 0.9]
QUANTILE_TABLES = "saratoga_houses mid_atlantic_wage cancer_mortality power_plant seoul_bike kin8nm"
# By experiment: its objective, and its tables. `monotonic` has each table's default objective.
EXPERIMENTS = {
    "poisson": (
        "poisson",
        "solar_flare doctor_visits_australia seoul_bike bike_sharing rand_doctor_contacts "
        "vietnam_pharmacy_visits",
    ),
    "gamma": (
        "gamma",
        "used_motorbike_price mid_atlantic_wage cran_check_times aus_injury_claim_amount "
        "cps88_wages french_motor_premium",
    ),
    "tweedie": (
        "tweedie(1.5)",
        "see_click_predict_fix nls_income doctor_visits_australia health_insurance_hours "
        "nyc_green_taxi_tip mine_injuries",
    ),
    "pinball": ("quantile(0.9)", QUANTILE_TABLES),
    "quantiles": (None, QUANTILE_TABLES),
    "monotonic": (
        None,
        "saratoga_houses credit_scoring hmda_mortgage lending_club_2016 audi_used_price "
        "give_me_some_credit",
    ),
}


def read_table(corpus, name):
    entry = pd.read_csv(corpus / "manifest.csv", index_col="name").loc[name]
    if entry["role"] != "train":
        raise ValueError(f"{name} has the role {entry['role']!r}, not 'train'.")
    [path] = corpus.rglob(f"{name}.parquet")
    X = pd.read_parquet(path)
    y = X.pop("target")
    y = y.to_numpy(float) if entry["task"] == "regression" else pd.factorize(y, sort=True)[0]
    count = entry["train_rows"]
    return X, y, np.arange(len(y)) < count, entry["task"] != "regression"


def convert_for_lightgbm(X):
    dates = X.select_dtypes(["datetime", "datetimetz"])
    X = X.assign(**{name: (dates[name] - dates[name].min()).dt.total_seconds() for name in dates})
    categorical = X.select_dtypes(exclude=["number", "bool"]).columns
    converted = X.astype(dict.fromkeys(categorical, "category"))
    return converted.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)
