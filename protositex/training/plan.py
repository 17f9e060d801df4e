"""The schedule of a run. It depends on the data and the seed, never on the workers."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from protositex.training.config import Config

LONGEST_PHASE = 100
EVALUATIONS = 8
FEWEST_BETWEEN_EVALUATIONS = 4
RATE_WARM_UP = 0.06


@dataclass(frozen=True)
class Plan:
    """Counts classification steps. A clustering phase precedes each `phase_steps` of them."""

    seed: int
    documents: int
    batch_size: int
    steps: int
    warm_up_steps: int
    phase_steps: int
    clustering_steps: int
    evaluation_steps: int

    def clustering_steps_before(self, step: int) -> int:
        since = step - self.warm_up_steps
        return self.clustering_steps if since >= 0 and since % self.phase_steps == 0 else 0

    def evaluates_after(self, done: int) -> bool:
        """Never in the warm-up, when there are no prototypes to judge."""
        since = done - self.warm_up_steps
        return done == self.steps or (since > 0 and since % self.evaluation_steps == 0)

    def evaluations_by(self, done: int) -> int:
        return math.ceil((done - self.warm_up_steps) / self.evaluation_steps)

    def rate_factor(self, step: int) -> float:
        """A short linear rise, then a linear fall."""
        rise = max(round(RATE_WARM_UP * self.steps), 1)
        return min((step + 1) / rise, (self.steps - step) / max(self.steps - rise, 1))

    def batch(self, step: int) -> list[int]:
        """The step's documents: the next ones in a run of shuffled epochs."""
        places = range(step * self.batch_size, (step + 1) * self.batch_size)
        epochs_and_offsets = (divmod(place, self.documents) for place in places)
        return [
            int(_epoch_order(self.seed, self.documents, epoch)[offset])
            for epoch, offset in epochs_and_offsets
        ]

    def clustering_batch(self, step: int, number: int) -> list[int]:
        generator = np.random.default_rng([self.seed, 1, step, number])
        return [int(index) for index in generator.choice(self.documents, self.batch_size, False)]


@lru_cache(maxsize=2)
def _epoch_order(seed: int, documents: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(documents)


def make_plan(config: Config, documents: int, has_prototypes: bool) -> Plan:
    automatic_batch = 16 if documents < 5_000 else 32 if documents < 50_000 else 64
    batch_size = min(config.batch_size or automatic_batch, documents)
    # Small sets need many passes and large ones few: the work grows as the root of the size.
    epochs = config.epochs or max(384 / math.sqrt(documents), 3)
    steps = config.steps or math.ceil(epochs * documents / batch_size)
    warm_up_steps = int(config.warm_up * steps)
    remaining = steps - warm_up_steps
    # Equal phases, so that the last evaluation does not come just after the one before it.
    phases = max(math.ceil(remaining / LONGEST_PHASE), 4)
    phase_steps = config.classification_steps or math.ceil(remaining / phases)
    clustering_steps = config.clustering_steps or math.ceil(phase_steps / 10)
    phases_between_evaluations = max(
        round(remaining / EVALUATIONS / phase_steps),
        math.ceil(FEWEST_BETWEEN_EVALUATIONS / phase_steps),
    )
    return Plan(
        seed=config.seed,
        documents=documents,
        batch_size=batch_size,
        steps=steps,
        warm_up_steps=warm_up_steps,
        phase_steps=phase_steps,
        clustering_steps=clustering_steps if has_prototypes and config.alternate else 0,
        evaluation_steps=phase_steps * phases_between_evaluations,
    )
