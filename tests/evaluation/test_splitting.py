import pickle

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit

from pipeseer.evaluation.duplicates import hash_rows, merge_groups
from pipeseer.evaluation.splitting import FoldSplitter, subsample_indices


def create_blocks(numbers, times=None):
    n = len(numbers)
    blocks = {
        "numbers": np.asarray(numbers, np.float32).reshape(n, -1),
        "categories": np.empty((n, 0), np.int32),
        "dates": np.empty((n, 0)),
        "texts": np.empty((n, 0), object),
    }
    return blocks if times is None else blocks | {"time": np.asarray(times, float)[:, None]}


def create_splits(splitter, y, numbers=None, groups=None, times=None, row_mask=None):
    numbers = np.arange(len(y)) if numbers is None else numbers
    row_mask = np.ones(len(y), bool) if row_mask is None else row_mask
    return splitter.split(create_blocks(numbers, times), np.asarray(y), groups, row_mask).folds


def create_labels(*counts):
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def test_each_row_validates_once_and_classes_are_stratified():
    y = create_labels(50, 25, 5)
    splits = create_splits(FoldSplitter(5, 5), y)
    assert sorted(np.concatenate([valid for _, valid in splits])) == list(range(80))
    for train, valid in splits:
        assert sorted([*train, *valid]) == list(range(80))
        assert np.bincount(y[valid]).tolist() == [10, 5, 1]


def test_numeric_target_is_stratified():
    y = np.arange(1000.0)
    assert all(
        abs(y[valid].mean() - y.mean()) < 6 for _, valid in create_splits(FoldSplitter(5, 5), y)
    )


def test_validation_fold_count_limits_the_folds():
    splits = create_splits(FoldSplitter(10, 2), create_labels(50, 50))
    assert [(len(train), len(valid)) for train, valid in splits] == [(90, 10)] * 2


def test_seed_determines_the_folds():
    first, again, other = (
        create_splits(FoldSplitter(seed=s), create_labels(30, 30))[0][1].tolist() for s in (1, 1, 2)
    )
    assert first == again != other


def test_singleton_class_is_always_in_training():
    assert all(20 in train for train, _ in create_splits(FoldSplitter(), create_labels(10, 10, 1)))


def test_fewer_rows_than_folds():
    assert [len(valid) for _, valid in create_splits(FoldSplitter(8, 8), [1.0, 2.0, 3.0])] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_not_split_and_rare_class_is_in_every_training_set(seed):
    groups = np.repeat(np.arange(30), 6)
    y = np.tile(np.int32([0, 1]), 90)
    y[[0, 60]] = 2
    for train, valid in create_splits(FoldSplitter(3, 3, seed=seed), y, groups=groups):
        assert not set(groups[train]) & set(groups[valid])
        assert 2 in y[train]


def test_oversampled_duplicates_share_a_fold():
    origin = np.concatenate([np.arange(100), np.repeat(np.arange(100, 120), 5)])
    splitter = FoldSplitter()
    for train, valid in create_splits(splitter, (origin >= 100).astype(np.int32), numbers=origin):
        assert not set(origin[train]) & set(origin[valid])
    assert (splitter.duplicate_count_, splitter.groups_duplicates_) == (80, True)


def test_duplicates_of_a_repeated_table_share_a_fold():
    origin = np.tile(np.arange(100), 2)
    for train, valid in create_splits(FoldSplitter(), origin / 7, numbers=origin):
        assert not set(origin[train]) & set(origin[valid])


def test_natural_duplicates_are_split_like_any_row():
    rng, splitter = np.random.default_rng(0), FoldSplitter()
    splits = create_splits(splitter, create_labels(100, 100), numbers=rng.integers(3, size=200))
    assert (splitter.duplicate_count_, splitter.groups_duplicates_) == (194, False)
    assert [len(valid) for _, valid in splits] == [40] * 5


def test_only_duplicates_have_equal_hashes():
    blocks = create_blocks([[1, np.nan], [1, np.nan], [np.nan, 1], [1, np.nan], [1, np.nan]])
    blocks["texts"] = np.array([["a"], ["a"], ["a"], ["b"], ["a"]], object)
    hashes = hash_rows(blocks, np.int32([0, 0, 0, 0, 1]))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4


@pytest.mark.parametrize(
    ("splitter", "sizes"),
    [
        (FoldSplitter(3, 3), [(30, 30), (60, 30), (90, 30)]),
        (FoldSplitter(8, 2), [(90, 15), (105, 15)]),
    ],
)
def test_temporal_folds_validate_later_rows_and_add_a_final_model(splitter, sizes):
    times = np.random.default_rng(0).permutation(120)
    y = np.arange(120.0)
    plan = splitter.split(create_blocks(y, times), y, None, np.ones(120, bool))
    validated = plan.folds
    assert [(len(train), len(valid)) for train, valid in validated] == sizes
    assert all(times[train].max() < times[valid].min() for train, valid in validated)
    assert (len(plan.final_train_indices), plan.predictor_indices) == (120, [len(sizes)])


def test_equal_timestamps_are_never_split():
    times = np.repeat([1, 2, 3], [70, 20, 10])
    splits = create_splits(FoldSplitter(), np.arange(100.0), times=times)
    assert all(times[train].max() < times[valid].min() for train, valid in splits)


def test_only_new_groups_validate_in_temporal_folds():
    groups = np.arange(100) // 7
    for train, valid in create_splits(
        FoldSplitter(), np.arange(100.0), groups=groups, times=np.arange(100)
    ):
        assert not set(groups[train]) & set(groups[valid])


def test_custom_splitter_indices_include_excluded_rows():
    row_mask = np.array([False, True, True, False, True, True])
    splits = create_splits(
        FoldSplitter(cv=PredefinedSplit([0, 0, 0, 1, 1, 1])), np.arange(4.0), row_mask=row_mask
    )
    assert [(t.tolist(), v.tolist()) for t, v in splits] == [([2, 3], [0, 1]), ([0, 1], [2, 3])]


def test_group_and_time_series_splitters():
    y, groups = np.arange(12.0), np.arange(12) // 4
    splits = create_splits(FoldSplitter(cv=GroupKFold(3)), y, groups=groups)
    assert sorted(groups[valid].tolist() for _, valid in splits) == [[0] * 4, [1] * 4, [2] * 4]
    plan = FoldSplitter(cv=TimeSeriesSplit(2)).split(create_blocks(y), y, None, np.ones(12, bool))
    assert [len(train) for train in plan.train_indices] == [4, 8, 12]


HALVES = [(np.arange(5), np.arange(5, 10))]


@pytest.mark.parametrize(
    ("cv", "options", "message"),
    [
        ([(np.arange(6), np.arange(5, 10))], {}, "also trains on"),
        (HALVES, {"groups": np.arange(10) % 2}, "2 values of `groups` in both"),
        (KFold(2), {"times": np.arange(10)}, "earlier rows"),
        ([(np.arange(10), np.arange(0))], {}, "no split"),
        (None, {"times": np.ones(10)}, "one value only"),
        (None, {"groups": np.zeros(10, int)}, "two rows or groups"),
        (None, {"times": np.arange(10), "groups": np.zeros(10, int)}, "pass one of them"),
    ],
)
def test_invalid_folds_are_rejected(cv, options, message):
    with pytest.raises(ValueError, match=message):
        create_splits(FoldSplitter(cv=cv), np.arange(10.0), **options)


def test_single_class_training_set_is_rejected():
    with pytest.raises(ValueError, match="two classes"):
        create_splits(FoldSplitter(cv=HALVES), create_labels(5, 5))


def test_larger_subsample_contains_smaller_one():
    train = np.arange(0, 2000, 2)
    small, large = subsample_indices(train, 50), subsample_indices(train, 200)
    assert (len(small), len(large)) == (50, 200)
    assert set(small) < set(large) < set(train)
    assert subsample_indices(train, None) is train


def test_merged_groups_split_neither_grouping():
    joined = merge_groups(np.array([0, 0, 1, 2, 3]), np.array([0, 1, 1, 2, 2]))
    assert joined.tolist() == [0, 0, 0, 1, 1]


def test_pickled_splitter_holds_no_row_hashes():
    splitter = FoldSplitter()
    create_splits(splitter, np.arange(5000.0))
    assert len(pickle.dumps(splitter)) < 500


@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.6])
@pytest.mark.parametrize("discrete_count", [0, 5])
def test_duplicates_beyond_chance_share_a_fold(fraction, discrete_count):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(500, 1)), rng.integers(3, size=(500, discrete_count))]
    y = rng.integers(2, size=500, dtype=np.int32)
    origin = np.r_[0:500, rng.integers(500, size=int(500 * fraction))]
    folds = create_splits(FoldSplitter(), y[origin], numbers=X[origin])
    for train, valid in folds:
        assert not set(origin[train]) & set(origin[valid])
    assert sorted(np.concatenate([valid for _, valid in folds])) == list(range(500))
    splitter = FoldSplitter(group_duplicates=False)  # As in a model file of format 1.
    train, valid = create_splits(splitter, y[origin], numbers=X[origin])[0]
    assert set(origin[train]) & set(origin[valid])


def test_duplicates_of_correlated_discrete_columns_are_natural():
    rng, splitter = np.random.default_rng(0), FoldSplitter()
    X = np.c_[rng.normal(size=(40, 6))[rng.integers(40, size=800)], rng.integers(9, size=(800, 2))]
    create_splits(splitter, rng.integers(2, size=800, dtype=np.int32), numbers=X)
    assert splitter.duplicate_count_ > 30
    assert not splitter.groups_duplicates_


def test_repeats_of_a_single_discrete_feature_are_natural():
    keys, splitter = np.random.default_rng(0).integers(100, size=500), FoldSplitter()
    create_splits(splitter, np.sin(keys), numbers=keys)
    assert not splitter.groups_duplicates_
