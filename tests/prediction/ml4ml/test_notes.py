import numpy as np
import pandas as pd
import pytest

from pipeseer.data.dataset import build_dataset
from pipeseer.prediction import ml4ml, pytorch
from pipeseer.prediction.meta_features import profile_dataset
from pipeseer.prediction.ml4ml.configuration import DDNet
from pipeseer.prediction.ml4ml.notes import METADATA_PREFIX, DatasetMetadata, note_table
from pipeseer.provenance.store import Store

SMALL = DDNet(1, 64)


def make_dataset(classify, noise):
    rng = np.random.default_rng(0)
    x, town = rng.normal(size=400), rng.choice(["north", "south"], 400)
    y = x + (town == "north") + noise * rng.normal(size=400)
    X = pd.DataFrame(
        {"x": 1e6 * x + 1e7, "town": town, "partly_missing": np.where(x > 1, np.nan, x)}
    )
    return build_dataset(X, y > 0.5 if classify else y, classify=classify)


@pytest.mark.parametrize(("classify", "chance"), [(True, 0.5), (False, 0)])
def test_difficulty_number_is_high_for_signal_and_chance_for_noise(classify, chance):
    def compute_difficulty(dataset):
        metadata = DatasetMetadata().compute_missing(
            dataset.blocks, dataset.y, None, [SMALL], with_meta_features=False
        )
        return metadata.difficulty["1x64 relu"]

    assert compute_difficulty(make_dataset(classify, 0.2)) > 0.85
    assert compute_difficulty(make_dataset(classify, 100)) == pytest.approx(chance, abs=0.15)


@pytest.mark.parametrize(("classify", "classes"), [(True, 2), (False, 5)])
def test_note_table_attaches_metadata(tmp_path, classify, classes):
    dataset, store = make_dataset(classify, 0.5), Store(tmp_path / "runs.db")
    table_id = store.add_table(profile_dataset(dataset))
    np.random.seed(7)
    assert note_table(store, table_id, dataset, [SMALL])
    assert np.random.random() == np.random.RandomState(7).random()
    metadata = DatasetMetadata.from_bytes(store.attachment(METADATA_PREFIX + table_id))
    assert metadata.is_complete([SMALL])
    assert not metadata.is_complete([DDNet()])
    assert len(metadata.meta_features) > 180
    counts = [metadata.meta_features[name] for name in ("nr_inst", "nr_attr", "nr_class")]
    assert counts == [400, 3, classes]


def test_missing_extra_skips_metadata_and_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(pytorch, "find_spec", lambda name: None if name == "torch" else name)
    dataset, store = make_dataset(True, 0.5), Store(tmp_path / "runs.db")
    assert not note_table(store, store.add_table(profile_dataset(dataset)), dataset)
    assert store.attachments() == []
    with pytest.raises(ImportError, match=r"needs torch: pip install 'pipeseer\[learn\]'"):
        pytorch.require_packages("ML4ML", ml4ml.REQUIRED_PACKAGES)


@pytest.mark.filterwarnings("ignore::pipeseer.data.findings.LeakWarning")
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.ones((20, 2)), np.arange(20) % 2),
        (np.random.default_rng(0).normal(size=(20, 2)), np.array([0] * 10 + [1] * 9 + [2])),
        (np.random.default_rng(0).normal(size=(20, 2)), np.full(20, 3.5)),
        (np.random.default_rng(0).normal(size=(6, 50)), np.arange(6) * 1e30),
    ],
    ids=["no usable column", "a class of one row", "a constant target", "wide and huge"],
)
def test_metadata_is_computed_for_degenerate_datasets(X, y):
    dataset = build_dataset(X, y, classify=y.dtype.kind == "i")
    metadata = DatasetMetadata().compute_missing(dataset.blocks, dataset.y, None, [SMALL])
    assert 0 <= metadata.difficulty["1x64 relu"] <= 1
    assert metadata.meta_features["nr_inst"] == len(y)
