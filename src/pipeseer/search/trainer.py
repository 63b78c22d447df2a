"""Train the policy network in a worker process.

Importing PyTorch holds the GIL for seconds, and a thread cannot be terminated, so training in a
thread could delay a fit beyond its deadline.
"""

from concurrent.futures import Future, ThreadPoolExecutor

from pipeseer.execution.worker_process import WorkerProcess
from pipeseer.prediction.pytorch import require_packages
from pipeseer.search.network import PolicyNetwork
from pipeseer.search.policy_training import PolicyTrainingSet, preload_torch, train_in_process

STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 30, 32, 0.01


class PolicyTrainer:
    """Each call returns the future of a trained network. The process starts on construction."""

    def __init__(self) -> None:
        require_packages("Self-play")
        self._worker = WorkerProcess()
        self._worker.call(preload_torch)
        self._thread = ThreadPoolExecutor(1, "pipeseer-trainer")

    def __call__(
        self, network: PolicyNetwork, training_set: PolicyTrainingSet, seed: int
    ) -> Future[PolicyNetwork]:
        options = STEP_COUNT, BATCH_SIZE, LEARNING_RATE, seed
        self._worker.call(train_in_process, network, training_set, *options)
        return self._thread.submit(self._worker.receive)

    def close(self) -> None:
        self._worker.kill()
        self._thread.shutdown()
        self._worker.close()
