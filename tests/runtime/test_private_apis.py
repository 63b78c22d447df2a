"""These fail when a scikit-learn release changes a private name that pipeseer relies on."""

from sklearn.metrics import get_scorer, make_scorer, mean_pinball_loss
from sklearn.preprocessing import StandardScaler

from pipeseer.runtime.private_apis import get_scorer_parts, has_output_config, update_scorer_kwargs


def test_scorer_parts_are_the_arguments_of_make_scorer():
    scorer = make_scorer(mean_pinball_loss, greater_is_better=False, alpha=0.1)
    assert get_scorer_parts(scorer) == (mean_pinball_loss, -1, {"alpha": 0.1}, "predict")
    assert get_scorer_parts(lambda model, X, y: 0) is None


def test_updating_scorer_kwargs_does_not_change_the_registered_scorer():
    scorer = get_scorer("f1_macro")
    update_scorer_kwargs(scorer, zero_division=0)
    assert "zero_division=0" in repr(scorer)
    assert "zero_division" not in repr(get_scorer("f1_macro"))


def test_output_config_is_detected():
    assert not has_output_config(StandardScaler())
    assert has_output_config(StandardScaler().set_output(transform="pandas"))
