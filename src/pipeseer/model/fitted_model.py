"""The result of a fit, which prediction, export and reports read."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from pipeseer.data.findings import DataDiagnostics
from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.fit_summary import FitSummary
from pipeseer.space.builder import PipelineBuilder
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.metrics import Metric, resolve_metric


@dataclass(frozen=True)
class FittedModel:
    """`metric` is that of the fit, and `target_name` the name of `y` if it had one."""

    ensemble: WeightedEnsemble
    summary: FitSummary
    findings: DataDiagnostics
    metric: Metric
    target_name: str | None = None

    @property
    def quantile_submodels(self) -> list[FittedModel]:
        """Each of the ensemble's `quantile_ensembles`, as a model of its own."""
        submodels, main = [], self.ensemble
        pairs = zip(main.quantile_ensembles, self.summary.quantile_summaries, strict=True)
        for nested, summary in pairs:
            ensemble = copy.copy(nested).set_params(encoder=main.encoder, splitter=main.splitter)
            ensemble.encoder_ = main.encoder_
            metric = resolve_metric(None, None, None, ensemble.objective)
            submodels.append(FittedModel(ensemble, summary, self.findings, metric))
        return submodels

    def create_builder(
        self, primitives: Mapping[str, PrimitiveSpec] = BUILTIN_PRIMITIVES
    ) -> PipelineBuilder:
        """Return a builder of pipelines with this model's objective, seed and constraints."""
        objective, summary = self.metric.objective, self.summary
        return PipelineBuilder(primitives, objective.name, summary.seed, summary.monotonic_signs)

    def build_leaderboard(self) -> pd.DataFrame:
        weights = [member.weight for member in self.ensemble.members]
        return self.summary.build_leaderboard(self.metric.sign, weights)
