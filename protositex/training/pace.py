"""Times the steps of a run, to report its throughput and forecast its end."""

import math
from collections import deque
from statistics import median

from protositex.data.corpus import Corpus
from protositex.reports.survey import survey_size
from protositex.training.job import Job

CPU_STEPS_BEFORE_FORECAST = 3
GPU_STEPS_BEFORE_FORECAST = 30
STEPS_REMEMBERED = 100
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
        self.seconds_per_token: deque[float] = deque(maxlen=STEPS_REMEMBERED)
        self.steps_before_forecast = (
            GPU_STEPS_BEFORE_FORECAST if job.setup.on_gpu else CPU_STEPS_BEFORE_FORECAST
        )

    def record(self, step: int, seconds: float) -> dict[str, float]:
        """Notes a step's time, and returns its throughput over all workers."""
        batch = self.job.plan.batch(step)
        tokens = int(self.token_counts[batch].sum())
        self.seconds_per_token.append(seconds / max(tokens, 1))
        self.steps_timed += 1
        return {"documents_per_second": len(batch) / seconds, "tokens_per_second": tokens / seconds}

    def seconds_left(self, done: int) -> float | None:
        """For the remaining steps, and the passes that cluster, seed, evaluate and report."""
        if self.steps_timed < self.steps_before_forecast:
            return None
        plan, samples, sizes = self.job.plan, self.job.samples, self.job.split_sizes
        alternating = max(plan.steps - max(done, plan.warm_up_steps), 0)
        evaluations = math.ceil(alternating / plan.evaluation_steps)
        read = alternating / plan.phase_steps * plan.clustering_steps * plan.batch_size
        read += evaluations * (len(samples.small) + len(samples.validation))
        read += len(samples.final) + (2 * len(samples.large) if done <= plan.warm_up_steps else 0)
        read += sizes["validation"] + sizes["test"]
        if self.job.writes_report:
            read += sum(survey_size(sizes[split], plan.steps) for split in ("train", "validation"))
        documents = (plan.steps - done) * plan.batch_size + FORWARD_COST * read
        # The median passes over steps that also compiled a layer or recorded a graph.
        return documents * self.mean_tokens * median(self.seconds_per_token)

    def forecast(self, done: int) -> str | None:
        """A sentence on how long the run will take, given once, as soon as that is known."""
        seconds = self.seconds_left(done)
        if seconds is None or self.steps_timed != self.steps_before_forecast:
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
