"""Ray Train as an embedded cluster needs it: with no open port, and no call to another's."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator as coordinator
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch import config as torch_backend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback


class EmbeddedTrainer(TorchTrainer):
    def fit(self) -> Any:
        # The controller waits for this process, which may as well start while the controller does.
        coordinator.get_or_create_autoscaling_coordinator()
        return super().fit()

    def _create_default_callbacks(self) -> list[Any]:
        # Without a dashboard, the cleaner polls port 8265, which may be another cluster's.
        # It has nothing to clean: this cluster ends with the command.
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        # No Ray dataset is read either, so no process need start to manage them.
        unwanted = PlacementGroupCleanerCallback, DatasetsCallback
        return [one for one in callbacks if not isinstance(one, unwanted)]


@dataclass
class FileRendezvous(TorchConfig):
    """Workers meet through a file. PyTorch's usual meeting point listens on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(torch_backend._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(torch_backend._set_torch_distributed_env_vars)
        # A restarted group must not read the addresses of the one before it.
        address = f"file://{backend_config.folder}/rendezvous-{uuid.uuid4().hex}"
        joining = [
            worker_group.execute_single_async(
                rank,
                torch_backend._setup_torch_process_group,
                backend=backend_config.backend,
                world_rank=rank,
                world_size=len(worker_group),
                init_method=address,
                timeout_s=backend_config.timeout_s,
            )
            for rank in range(len(worker_group))
        ]
        ray.get(joining)
