"""A plain Transformers classifier on the same encoder, trained and run in the usual ways."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch
from transformers import (
    AutoModelForSequenceClassification,
    DataCollatorWithPadding,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    pipeline,
)
from transformers.modeling_layers import GradientCheckpointingLayer

from benchmarks.speed.inputs import LABELS
from benchmarks.speed.timing import Figure, StepTimer, Task, Timed, texts_per_second
from protositex.data.batches import label_matrix
from protositex.model.encoder import default_device, has_fast_bf16
from protositex.model.pretrained import load_tokenizer

FIRST_BATCH_TOKENS = 3072


def _classifier(task: Task, bf16: bool = False) -> Any:
    return AutoModelForSequenceClassification.from_pretrained(
        task.encoder,
        num_labels=len(LABELS),
        use_kernels=False,
        dtype=torch.bfloat16 if bf16 else torch.float32,
    )


def trainer(task: Task, tuned: bool, compiled: bool = False) -> Iterator[Figure]:
    """Fused AdamW is the Trainer's default. Its texts are tokenised before it is timed."""
    tokenizer, device = load_tokenizer(task.encoder), default_device()
    bf16 = has_fast_bf16(device) and (tuned or device.type == "cuda")
    gold = label_matrix([document.labels for document in task.documents], LABELS)
    labels = (gold.astype(float) if task.genre.multi_label else gold.argmax(1)).tolist()
    ids = tokenizer([document.text for document in task.documents], truncation=True)["input_ids"]
    rows = [{"input_ids": own, "labels": label} for own, label in zip(ids, labels, strict=True)]
    pad = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8 if tuned and bf16 else None)
    is_first = iter([True])

    def collate(batch: list[dict[str, Any]]) -> Any:
        # The first step may run beside other contenders, and must leave them memory.
        if next(is_first, False):
            batch = batch[: FIRST_BATCH_TOKENS // max(len(row["input_ids"]) for row in batch)]
        padded = pad(batch)
        # A batch with no padding gets no mask, and the layers would be compiled again for that.
        if compiled and padded["attention_mask"].all():
            length = padded["input_ids"].shape[1] + 8
            return DataCollatorWithPadding(tokenizer, "max_length", length)(batch)
        return padded

    timer = StepTimer(task)

    class Timing(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            timer.after_step(state.global_step)

    model = _classifier(task)
    if tuned:
        _avoid_cudnn_attention()
    if compiled:
        # Compiling a large model whole takes minutes.
        for layer in model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.compile(dynamic=True)
    with TemporaryDirectory() as out, suppress(Timed):
        arguments = TrainingArguments(
            out,
            per_device_train_batch_size=task.batch_size,
            max_steps=task.job_steps,
            learning_rate=2e-5,
            weight_decay=0.01,
            bf16=bf16,
            use_cpu=device.type == "cpu",
            train_sampling_strategy="group_by_length" if tuned else "random",
            # The filter waits for the GPU in every step.
            logging_nan_inf_filter=not tuned,
            deepspeed=_deepspeed_config(task.zero_stage),
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        own = Trainer(model, arguments, collate, rows, callbacks=[Timing()])
        own.remove_callback(PrinterCallback)
        own.train()
    yield Figure(timer.documents_per_second, "bf16" if bf16 else "fp32", f"batch {task.batch_size}")


def _avoid_cudnn_attention() -> None:
    """It pauses to make a plan for each new shape of batch, which would hold a peer back."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def _deepspeed_config(stage: int | None) -> dict[str, Any] | None:
    if stage is None:
        return None
    automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return dict.fromkeys([*automatic, "train_batch_size", "gradient_clipping"], "auto") | {
        "bf16": {"enabled": "auto"},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 200_000_000},
    }


def text_pipeline(task: Task) -> Iterator[Figure]:
    device = default_device()
    on_gpu = device.type == "cuda"
    bf16 = on_gpu and has_fast_bf16(device)
    model, tokenizer = _classifier(task, bf16), load_tokenizer(task.encoder)
    classify = pipeline("text-classification", model, tokenizer=cast(Any, tokenizer), device=device)
    classify(task.documents[0].text)
    task.start_turn()
    for size in (32, 128) if on_gpu else (1, 4, 16):
        predict = partial(classify, batch_size=size, truncation=True, top_k=None)
        speed = texts_per_second(task, predict, share=16 if on_gpu else 1)
        yield Figure(speed, "bf16" if bf16 else "fp32", f"batch {size}")


def sorted_loop(task: Task) -> Iterator[Figure]:
    device = default_device()
    bf16 = has_fast_bf16(device)
    model, tokenizer = _classifier(task, bf16).to(device).eval(), load_tokenizer(task.encoder)

    _avoid_cudnn_attention()

    @torch.inference_mode()
    def predict(texts: list[str], size: int) -> object:
        rows = tokenizer(texts, truncation=True, return_attention_mask=False)["input_ids"]
        order = np.argsort([len(row) for row in rows])
        logits = []
        for start in range(0, len(rows), size):
            batch = [rows[at] for at in order[start : start + size]]
            padded = np.full((len(batch), len(batch[-1])), tokenizer.pad_token_id)
            for target, row in zip(padded, batch, strict=True):
                target[: len(row)] = row
            ids = torch.from_numpy(padded).to(device, non_blocking=True)
            logits.append(model(ids, attention_mask=ids != tokenizer.pad_token_id).logits)
        ordered = torch.cat(logits).float().cpu()[torch.from_numpy(order.argsort())]
        return (ordered.sigmoid() if task.genre.multi_label else ordered.softmax(-1)).tolist()

    predict([task.documents[0].text], 1)
    task.start_turn()
    for size in (64, 256, 1024) if device.type == "cuda" else (4, 16, 64):
        # Beyond this a GPU gains nothing, and a short list would be mostly padding.
        if size <= len(task.documents) // 16:
            speed = texts_per_second(task, partial(predict, size=size))
            yield Figure(speed, "bf16" if bf16 else "fp32", f"batch {size}")
