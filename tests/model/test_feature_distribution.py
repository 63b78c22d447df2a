import numpy as np
import pytest

from pipeseer.data.blocks import UNSEEN_CODE, take_rows
from pipeseer.model.feature_distribution import fit_feature_distribution

ROW_COUNT = 603


@pytest.fixture(scope="module")
def blocks():
    rng = np.random.default_rng(0)
    base = rng.normal(size=ROW_COUNT)
    flags = (base > 0).astype(float)
    flags[:2] = 77
    incomplete = np.where(rng.random(ROW_COUNT) < 0.3, np.nan, rng.lognormal(0, 2, ROW_COUNT))
    numbers = np.column_stack([base, base + rng.normal(0, 0.3, ROW_COUNT), flags, incomplete])
    codes = np.where(np.arange(ROW_COUNT) < 40, 10 + np.arange(ROW_COUNT) // 4, 2 + (base > 0))
    texts = [f"ticket ID{row} was closed" if row % 3 else "" for row in range(ROW_COUNT)]
    return {
        "numbers": numbers.astype(np.float32),
        "categories": codes.astype(np.int32)[:, None],
        "dates": rng.uniform(1.6e9, 1.7e9, (ROW_COUNT, 1)),
        "texts": np.array(texts, object)[:, None],
    }


def fit(blocks, weight=None):
    predictions = blocks["numbers"][:, 0]
    weight = np.ones(len(predictions)) if weight is None else weight
    return fit_feature_distribution(blocks, predictions, weight)


def test_histograms_hold_no_rare_value(blocks):
    histograms = fit(blocks).histograms
    assert not np.isin(histograms["numbers"], blocks["numbers"][:, [0, 1, 3]]).any()
    assert not np.isin(histograms["dates"], blocks["dates"]).any()
    assert set(histograms["numbers"][:, :, 2].flat) == {0, 1}
    assert set(histograms["categories"].flat) == {UNSEEN_CODE, 2, 3}
    assert set(histograms["texts"].flat) == {"", "closed ticket was"}


def test_histograms_do_not_link_columns(blocks):
    assert (np.diff(fit(blocks).histograms["numbers"][:, :, :3], axis=1) >= 0).all()


def test_samples_keep_marginals_and_correlations(blocks):
    sample = fit(blocks).sample(5000, np.random.default_rng(0))
    assert {name: block.dtype for name, block in sample.items()} == {
        name: block.dtype for name, block in blocks.items()
    }
    actual, expected = sample["numbers"], blocks["numbers"]
    quantiles = [np.nanquantile(X, [0.1, 0.3, 0.7], axis=0) for X in (actual, expected)]
    np.testing.assert_allclose(*quantiles, atol=0.08, rtol=0.15)
    assert np.isnan(actual[:, 3]).mean() == pytest.approx(0.3, abs=0.04)
    assert np.nanmin(actual[:, 3]) > -0.05
    assert np.corrcoef(actual[:, :2].T)[0, 1] > 0.8


def test_samples_follow_sample_weights(blocks):
    weight = np.where(blocks["numbers"][:, 0] > 0, 9.0, 1.0)
    sample = fit(blocks, weight).sample(2000, np.random.default_rng(0))
    assert (sample["numbers"][:, 0] > 0).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("row_count", [1, 4, 7])
def test_fewer_rows_than_one_group(blocks, row_count):
    subset = take_rows(blocks, slice(row_count))
    sample = fit(subset).sample(3, np.random.default_rng(0))
    assert sample["numbers"].shape == (3, 4)
    assert not np.isin(sample["numbers"], subset["numbers"][:, :2]).any()
