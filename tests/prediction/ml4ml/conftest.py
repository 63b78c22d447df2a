import numpy as np
import pytest

from pipeseer.prediction.ml4ml.configuration import DDNet
from pipeseer.prediction.ml4ml.notes import DatasetMetadata
from pipeseer.prediction.ml4ml.runs import DatasetRuns
from pipeseer.space.syntax import parse_pipeline


@pytest.fixture
def make_runs():
    """A factory for `DatasetRuns`, from a difficulty number and scores by pipeline."""

    def create_runs(difficulty, scores=None, failed=()):
        scores = scores or {"forest": difficulty}
        metadata = DatasetMetadata(
            {str(DDNet()): difficulty}, {"entropy": 1 - difficulty, "rows": 100.0}
        )
        pipelines, name = list(map(parse_pipeline, scores)), str(difficulty)
        targets, failed = np.array(list(scores.values())), list(map(parse_pipeline, failed))
        return DatasetRuns(name, name, name, metadata, pipelines, targets, failed)

    return create_runs
