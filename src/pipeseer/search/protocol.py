"""The ask-and-tell interface of every search algorithm."""

from dataclasses import dataclass
from math import inf
from typing import Protocol

from pipeseer.provenance.records import Result
from pipeseer.space.pipeline import Derivation, PipelineSpec


@dataclass(frozen=True)
class Proposal:
    """A pipeline to evaluate, with its derivation and the surrogate's prediction, if any.

    A finite `pause_seconds` asks for one time slice; see `Job`.
    """

    pipeline: PipelineSpec
    derivation: Derivation = ()
    predicted_score: float | None = None
    pause_seconds: float = inf


class Search(Protocol):
    """Propose pipelines and receive their results.

    Several proposals may be pending at once. `tell` also accepts results of pipelines that were
    never proposed, which is how a search resumes. No proposed or told pipeline is proposed again,
    except for the next time slice of a paused one.
    """

    def ask(self) -> Proposal | None:
        """Return the next pipeline to evaluate, or None if the search is exhausted."""

    def tell(self, result: Result) -> None: ...
