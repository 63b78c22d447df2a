"""Encode a pipeline's DAG with a graph isomorphism network (GIN).

PyTorch Geometric is not used, because it cannot be imported with PyTorch 2.16.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pipeseer.prediction.ml4ml.mlp import build_mlp
from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec

LAYER_COUNT, LAYER_WIDTH = 2, 32


def get_edges(pipeline: PipelineSpec) -> list[tuple[int, int]]:
    """Return the data flow as (source, destination) indices into `pipeline.steps()`."""
    edges: list[tuple[int, int]] = []
    index = 0

    def visit_chain(chain: Chain, sources: list[int]) -> list[int]:
        nonlocal index
        for node in chain:
            if isinstance(node, StepSpec):
                edges.extend((source, index) for source in sources)
                sources, index = [index], index + 1
            else:
                sources = [end for branch in node.branches for end in visit_chain(branch, sources)]
        return sources

    visit_chain((*pipeline.features, pipeline.learner), [])
    return edges


class GinEncoder(nn.Module):
    """Node features are one-hot primitives. The readout concatenates each layer's sum of nodes."""

    def __init__(self, vocabulary: Mapping[str, int]) -> None:
        super().__init__()
        self.vocabulary, self.width = vocabulary, len(vocabulary) + LAYER_COUNT * LAYER_WIDTH
        sizes = [len(vocabulary), *[LAYER_WIDTH] * (LAYER_COUNT - 1)]
        self.layers = nn.ModuleList(build_mlp([size, LAYER_WIDTH, LAYER_WIDTH]) for size in sizes)
        self.one_hot = torch.eye(len(vocabulary) + 1)[:, :-1]  # An unknown primitive is all zeros.

    def to_tensors(self, pipelines: Sequence[PipelineSpec]) -> tuple[Tensor, ...]:
        """Return `[pipelines, nodes]` primitives and `[pipelines, edges, 2]`, padded with -1."""
        unknown = len(self.vocabulary)
        nodes = [[self.vocabulary.get(step.name, unknown) for step in p.steps()] for p in pipelines]
        edges = [torch.tensor(get_edges(p), dtype=torch.long).reshape(-1, 2) for p in pipelines]
        parts = (list(map(torch.tensor, nodes)), edges)
        return tuple(pad_sequence(part, batch_first=True, padding_value=-1) for part in parts)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        node_mask = nodes >= 0
        node_counts = node_mask.sum(dim=1)
        offsets = node_counts.cumsum(dim=0) - node_counts
        sources, destinations = (edges + offsets[:, None, None])[edges[..., 0] >= 0].T
        states = [self.one_hot[nodes[node_mask]]]
        for layer in self.layers:
            states.append(layer(states[-1].index_add(0, destinations, states[-1][sources])).relu())
        sums = torch.zeros(len(nodes), self.width)
        return sums.index_add(0, torch.repeat_interleave(node_counts), torch.cat(states, dim=1))
