"""Runs several jobs on one pair of real Ray Train workers, to spare a start-up for each.

Called by `test_zero.py` with a JSON file that maps each run's folder to its settings.
"""

import json
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import support
import torch
from support import Interruption, keep_first_state, prepared

from protositex.training.checkpoints import Standing
from protositex.training.judging import whole_encoder
from protositex.training.learner import Learner
from protositex.training.loop import fit
from protositex.training.starting import initialise_head, seed_prototypes
from ray_jobs.cluster import connect


@contextmanager
def sharding_everything():
    """By default ZeRO-3 keeps a tiny model whole on each worker, which would hide a hang."""
    from protositex.training import deepspeed_engine

    usual = deepspeed_engine.deepspeed_config
    limits = ["param_persistence_threshold", "max_reuse_distance", "max_live_parameters"]

    def config(*arguments):
        chosen = usual(*arguments)
        for name in [*limits, "prefetch_bucket_size"]:
            chosen["zero_optimization"][f"stage3_{name}"] = 0
        return chosen

    # Small passes, so that the workers need different numbers of them.
    with (
        patch.object(deepspeed_engine, "deepspeed_config", config),
        patch("protositex.model.encoder.inference_tokens", lambda device: 200),
    ):
        yield


def snapshot(learner):
    head = {name: value.clone() for name, value in learner.head.state_dict().items()}
    return {
        "prototypes": {"all": head.pop("prototypes")},
        "head": head,
        "encoder": whole_encoder(learner).state_dict(),
    }


def what_each_phase_moves(job):
    learner = Learner(job)
    initialise_head(learner)
    seed_prototypes(learner)
    moved = []
    for step in range(4):
        before = snapshot(learner)
        learner.cluster(step, 0) if step % 2 else learner.classify(step)
        after = snapshot(learner)
        moved.append(
            [
                part
                for part, own in before.items()
                if not all(torch.equal(own[k], after[part][k]) for k in own)
            ]
        )
    return learner.team.gather(moved)


def work(jobs):
    (jobs[0].folder.root.path.parent / "home.txt").write_text(str(Path.home()))
    for job in jobs:
        name = job.folder.root.name
        with ExitStack() as stack:
            if "as-shipped" not in name:
                stack.enter_context(sharding_everything())
            if "first-best" in name:
                stack.enter_context(patch.object(Standing, "record", keep_first_state))
            if "in-memory" in name:
                stack.enter_context(patch("protositex.training.checkpoints.BYTES_PER_SECOND", 1))
            moved = what_each_phase_moves(job) if job.spec.has_prototypes else None
            if torch.distributed.get_rank() == 0:
                (job.folder.root.path / "moved.json").write_text(json.dumps(moved))
            # Each run is cut off at its second checkpoint, and resumed from its first.
            with suppress(Interruption):
                fit(job, lambda event: None, partial(merge_shards, fail_at=12))
            if "to-one-process" not in name:
                fit(job, lambda event: None, merge_shards)


def merge_shards(shard, destination, standing, fail_at=None):
    """Ray Train has one folder for all these jobs, so each merges its own shards."""
    if standing.step == fail_at:
        raise Interruption
    shutil.copytree(shard, destination.path, dirs_exist_ok=True)


def main():
    with ExitStack() as stack:
        runs = json.loads(Path(sys.argv[1]).read_text())
        jobs = [stack.enter_context(prepared(out=Path(out), **runs[out])) for out in runs]
        cluster = stack.enter_context(connect())
        import ray.cloudpickle

        from ray_jobs.train import make_trainer, worker_cpus

        # The workers cannot import the tests' own modules.
        ray.cloudpickle.register_pickle_by_value(support)
        make_trainer(lambda: work(jobs), jobs[0], cluster, worker_cpus(jobs[0], cluster)).fit()


if __name__ == "__main__":
    main()
