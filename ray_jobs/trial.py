"""One trial as Ray Tune runs it: a Ray Train job that waits for a verdict at each evaluation.

Killing a trial would leave its workers' resources held. This one is told to stop, and does.
"""

import time
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from protositex.errors import UserError
from protositex.training.events import Event
from ray_jobs.train import Paused, follow, start_relay

SECONDS_BETWEEN_RESULTS = 3


def rung_time(evaluations: int) -> int:
    """ASHA's rungs are a factor of four apart. Squaring puts them at evaluations 1, 2, 4 and 8."""
    return evaluations**2


class TrialRunner(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.job, cluster, cpus = ray.get(config["work"])
        self.relay = start_relay()
        self.messages = follow(self.job, cluster, cpus, self.relay)
        self.paused: Paused | None = None

    def step(self) -> dict[str, Any]:
        """The events since the last call. Being called again is the verdict to go on."""
        if self.paused:
            self.relay.allow.remote(self.paused.step)
            self.paused = None
        events: list[Event] = []
        deadline = time.monotonic() + SECONDS_BETWEEN_RESULTS
        try:
            for message in self.messages:
                if isinstance(message, Paused):
                    self.paused = message
                    return {"events": events, **self._for_scheduler(message)}
                if message is not None:
                    events.append(message)
                elif time.monotonic() > deadline:
                    return {"events": events}
        except UserError as error:
            return {"events": events, "done": True, "status": "failed", "error": str(error)}
        return {"events": events, "done": True, "status": "finished"}

    def cleanup(self) -> None:
        if self.paused:
            ray.get(self.relay.stop.remote())
            with suppress(UserError):
                for _ in self.messages:
                    pass

    def _for_scheduler(self, paused: Paused) -> dict[str, float]:
        plan = self.job.plan
        if paused.step == plan.steps:
            return {}
        return {"time": rung_time(plan.evaluations_by(paused.step)), "merit": paused.best_merit}
