"""The learner of a pair model: what its steps read, and how its states are scored."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch

from protositex.data.batches import deal, label_matrix
from protositex.data.corpus import Corpus
from protositex.data.tokenise import Tokeniser
from protositex.devices import to_device
from protositex.model.encoded import Encoded
from protositex.model.encoder import ClauseEncoder, Precision, autocast
from protositex.model.pretrained import load_encoder, load_tokenizer
from protositex.model.scores import pool
from protositex.pair import sampling
from protositex.pair.encoder import PairEncoder
from protositex.pair.head import PairHead, similarities
from protositex.pair.losses import TERMS, PairBatch, loss_shares
from protositex.pair.pieces import (
    ALONE,
    Pieces,
    Rows,
    as_examples,
    cut_labels,
    cut_texts,
    join,
    pair_up,
)
from protositex.pair.scoring import Scorer
from protositex.training.faults import check_finite
from protositex.training.judging import whole_encoder
from protositex.training.learner import Learner


class PairLearner(Learner):
    head: PairHead

    @cached_property
    def tokeniser(self) -> Tokeniser:
        tokenizer = load_tokenizer(self.encoder_source, self.job.encoder_revision)
        return Tokeniser(tokenizer, self.job.spec.segmenting)

    @cached_property
    def labels(self) -> Pieces:
        return cut_labels(self.tokeniser, self.job.spec)

    def pretrained_encoder(self, dropout: float | None = None) -> ClauseEncoder:
        source, revision = self.encoder_source, self.job.encoder_revision
        return load_encoder(source, revision, dropout, kind=PairEncoder).to(self.device)

    def encode(self, corpus: Corpus, indices: Sequence[int]) -> Encoded:
        # With a whole copy of the encoder, workers need not keep in step.
        return self.read(whole_encoder(self), self.job.setup.precision, corpus, indices)

    def read(
        self, encoder: ClauseEncoder, precision: Precision, corpus: Corpus, indices: Sequence[int]
    ) -> Encoded:
        assert isinstance(encoder, PairEncoder)
        scorer = Scorer(self.job.spec, self.tokeniser, encoder, self.head, precision)
        examples = as_examples(self.tokeniser, corpus.documents(indices))
        count, rank, size = len(examples), self.team.rank, self.team.size
        own = scorer.encode(examples[count * rank // size : count * (rank + 1) // size])
        logits = torch.cat(self.team.gather(own.vectors.cpu()))
        check_finite(logits)
        return Encoded(examples, logits.to(self.device))

    def classify(self, step: int) -> dict[str, float]:
        config, indices = self.job.config, self.job.plan.batch(step)
        examples = self.corpus.take(indices)
        generator = np.random.default_rng([config.seed, 3, step])
        gold = label_matrix([example.labels for example in examples], self.job.spec.labels)
        columns = sampling.labels_of_step(gold, generator)
        gold = gold[:, columns]
        noise = generator.gumbel(size=(2, *gold.shape))
        at_random = config.sampling == "paper"
        drawn = sampling.paper_pairs(gold, config.negatives, generator) if at_random else None

        team, parts = self.team, []
        sizes = self.corpus.token_counts[indices].tolist()
        for hand in deal(sizes, team.size * self.job.setup.accumulation)[team.rank :: team.size]:
            texts = cut_texts(self.tokeniser, [examples[at].text for at in hand])
            if drawn is None:
                similar = self._similarities(texts, len(hand), columns)
                counts = sampling.hard_pairs(gold[hand], similar, config.negatives, noise[:, hand])
            else:
                counts = drawn[hand]
            text_at, label_at = pair_up(texts, counts > 0)
            arrays = gold[hand].astype(np.float32), counts, texts.owners, text_at, label_at
            batch = PairBatch(*(to_device(one, self.device) for one in arrays))
            rows = self._rows(texts, columns, text_at, columns[label_at])
            parts.append((rows, partial(loss_shares, self.head, config, batch, len(indices))))

        self.begin_step(step)
        weights = [1.0, 1.0, config.link_weight]
        means = self.descend(parts, weights)
        return {"total": float(np.dot(weights, means)), **dict(zip(TERMS, means, strict=True))}

    def _rows(
        self, texts: Pieces, columns: np.ndarray, text_at: np.ndarray, label_at: np.ndarray
    ) -> Rows:
        """Each piece of the texts alone, each of the step's labels alone, and then the pairs."""
        return join(
            texts,
            self.labels,
            np.concatenate([np.arange(len(texts)), np.full(len(columns), ALONE), text_at]),
            np.concatenate([np.full(len(texts), ALONE), columns, label_at]),
        )

    @torch.no_grad()
    def _similarities(self, texts: Pieces, count: int, columns: np.ndarray) -> np.ndarray:
        """By text and label, as the model stands. It takes one call, whatever a worker holds."""
        encoder, no_pairs = self.engine.encoder.eval(), columns[:0]
        with autocast(self.device, self.engine.autocast):
            vectors = encoder(self._rows(texts, columns, no_pairs, no_pairs))
        means = vectors[:, encoder.size : 2 * encoder.size]
        similar = similarities(*means.split([len(texts), len(columns)]))
        owners = to_device(texts.owners, self.device)
        return pool(similar, owners, count, self.head.pooling).cpu().numpy()
