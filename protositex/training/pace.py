"""Times the steps of a run, to report its throughput and forecast its end."""

import math

from protositex.data.corpus import Corpus
from protositex.reports.survey import MOST_DOCUMENTS
from protositex.training.job import Job

STEPS_BEFORE_FORECAST = 3
# Without a backward pass or an optimizer step, a document costs about this share.
FORWARD_COST = 0.3
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MIDDLE_ENCODER = "distilbert/distilroberta-base"


class Pace:
    def __init__(self, job: Job, corpus: Corpus) -> None:
        self.job = job
        self.token_counts = corpus.token_counts
        self.mean_tokens = float(corpus.token_counts.mean())
        self.steps_timed = 0
        self.seconds = 0.0
        self.tokens = 0

    def record(self, step: int, seconds: float) -> dict[str, float]:
        """Notes a step's time, and returns its throughput over all workers."""
        batch = self.job.plan.batch(step)
        tokens = int(self.token_counts[batch].sum())
        # The first step also pays for allocating memory and choosing kernels.
        if self.steps_timed:
            self.seconds += seconds
            self.tokens += tokens
        self.steps_timed += 1
        return {"documents_per_second": len(batch) / seconds, "tokens_per_second": tokens / seconds}

    def seconds_left(self, done: int) -> float | None:
        """For the remaining steps, and the passes that cluster, seed, evaluate and report."""
        if self.steps_timed < STEPS_BEFORE_FORECAST:
            return None
        plan, samples, sizes = self.job.plan, self.job.samples, self.job.split_sizes
        alternating = max(plan.steps - max(done, plan.warm_up_steps), 0)
        evaluations = math.ceil(alternating / plan.evaluation_steps)
        read = alternating / plan.phase_steps * plan.clustering_steps * plan.batch_size
        read += evaluations * (len(samples.small) + len(samples.validation))
        read += len(samples.final) + (2 * len(samples.large) if done <= plan.warm_up_steps else 0)
        read += sizes["validation"] + sizes["test"]
        read += sum(min(sizes[split], MOST_DOCUMENTS) for split in ("train", "validation"))
        documents = (plan.steps - done) * plan.batch_size + FORWARD_COST * read
        return documents * self.mean_tokens * self.seconds / self.tokens

    def forecast(self, done: int) -> str | None:
        """A sentence on how long the run will take, given once, as soon as that is known."""
        seconds = self.seconds_left(done)
        if seconds is None or self.steps_timed != STEPS_BEFORE_FORECAST:
            return None
        sentence = f"At this pace, training will take about {_in_words(seconds)}."
        parameters = self.job.encoder_parameters
        if seconds > 3600 and not self.job.setup.on_gpu and parameters > 30e6:
            smaller = MIDDLE_ENCODER if parameters > 200e6 else SMALL_ENCODER
            sentence += f" On a CPU, a smaller encoder is several times faster: --encoder {smaller}"
        return sentence


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
