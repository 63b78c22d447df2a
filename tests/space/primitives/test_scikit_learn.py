import numpy as np
import pytest
from sklearn.base import is_classifier, is_regressor

from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.primitives.scikit_learn import CLEANING, LEARNERS, PRIMITIVES, TRANSFORMING

pytestmark = [
    pytest.mark.filterwarnings("error::FutureWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X = np.random.default_rng(0).integers(-4, 5, (120, 4)).astype(np.float32)
Y = 3 * X[:, 0] + X[:, 1]


def get_name(primitive):
    return primitive.name


def test_alphad3m_grammar_has_published_primitive_counts():
    grammar = Grammar.alphad3m()
    assert set(grammar.primitives) == set(map(get_name, PRIMITIVES))
    assert (len(CLEANING), len(TRANSFORMING)) == (2, 11)
    assert len(grammar.for_table("multiclass", ["numbers"]).learners) == 16
    assert len(grammar.for_table("regression", ["numbers"]).learners) == 22


@pytest.mark.parametrize("primitive", LEARNERS, ids=get_name)
def test_learner_fits_each_objective(primitive):
    objectives = ["log_loss"] * ("binary" in primitive.tasks)
    objectives += ["squared_error", "absolute_error"] * ("regression" in primitive.tasks)
    for objective in objectives:
        learner = primitive.create_estimator(objective)
        if "random_state" in learner.get_params():
            learner.set_params(random_state=0)
        assert (is_classifier if objective == "log_loss" else is_regressor)(learner)
        y = Y > 0 if objective == "log_loss" else Y
        assert learner.fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.65


@pytest.mark.parametrize("primitive", CLEANING, ids=get_name)
def test_imputers_handle_new_missing_values_and_empty_columns(primitive):
    train = np.array([[1, np.nan], [3, np.nan]])
    cleaned = primitive.create_estimator("log_loss").fit(train).transform([[np.nan, 5]])
    assert cleaned[0, :2].tolist() == [2, 5]


@pytest.mark.parametrize("primitive", TRANSFORMING, ids=get_name)
def test_transformer_gives_finite_dense_output_for_unseen_values(primitive):
    transformed = (
        primitive.create_estimator("squared_error").fit(X, Y).transform(np.vstack([X, X + 0.5]))
    )
    assert isinstance(transformed, np.ndarray)
    assert np.isfinite(transformed).all()
    assert len(np.unique(transformed, axis=0)) > 50
