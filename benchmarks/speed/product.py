"""The product's own loop and its own `predict`, with the choices that it makes by itself."""

from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory

from benchmarks.speed.inputs import LABELS
from benchmarks.speed.timing import Figure, StepTimer, Task, Timed, texts_per_second
from protositex import Classifier
from protositex.data.splits import Splits
from protositex.data.tokenise import Tokeniser
from protositex.model.encoder import default_device, has_fast_bf16, prediction_precision
from protositex.model.nearest_head import NearestHead
from protositex.model.pretrained import load_encoder, load_tokenizer, position_limit
from protositex.model.spec import build_head
from protositex.places import DiskPlace
from protositex.training.choices import choose_spec, local_hardware
from protositex.training.events import Event, Stepped
from protositex.training.loop import fit
from protositex.training.prepare import Preparer
from protositex.training.run_folder import Consent, claim
from protositex.training.settings import make_config


def train(task: Task) -> Iterator[Figure]:
    """The timed steps hold one whole cycle: a classification phase and a clustering phase."""
    config = make_config(
        {
            "encoder": task.encoder,
            "steps": task.job_steps,
            "batch_size": task.batch_size,
            "warm_up": 0,
            "classification_steps": task.steps,
            "workers": 1,
            "zero_stage": task.zero_stage,
        }
    )
    timer = StepTimer(task)

    def report(event: Event) -> None:
        if isinstance(event, Stepped):
            timer.after_step(event.step)

    splits = Splits(task.documents, task.documents[: task.batch_size], [])
    with TemporaryDirectory() as out, claim(DiskPlace.at(out)) as folder:
        job = Preparer(splits, folder, local_hardware()).begin(config, Consent())
        with suppress(Timed):
            fit(job, report)
    yield Figure(timer.documents_per_second, job.setup.precision, f"batch {task.batch_size}")


def predict(task: Task) -> Iterator[Figure]:
    """With an untrained head, every slot of which holds a prototype."""
    device = default_device()
    encoder = load_encoder(task.encoder).to(device).eval()
    spec = choose_spec(
        make_config({}), LABELS, task.genre.multi_label, position_limit(encoder), task.documents
    )
    head = build_head(spec, encoder.size).to(device).eval()
    assert isinstance(head, NearestHead)
    head.active.fill_(True)
    tokeniser = Tokeniser(load_tokenizer(task.encoder), spec.segmenting)
    thresholds = dict.fromkeys(LABELS if task.genre.multi_label else [], 0.5)
    model = Classifier(spec, tokeniser, encoder, head, prediction_precision(device), thresholds, [])
    model.predict(task.documents[0].text)
    task.start_turn()
    yield Figure(texts_per_second(task, model.predict), model.precision, "")
    if model.precision == "fp32" and has_fast_bf16(device):
        model.precision = "bf16"
        yield Figure(texts_per_second(task, model.predict), "bf16", "--precision bf16")
