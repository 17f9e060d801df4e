"""Notices when a tokenizer plainly was not made for the language of some texts."""

import logging
from collections.abc import Sequence

import regex
from transformers import PreTrainedTokenizerBase

from protositex.data.documents import Document
from protositex.data.segment import count_letters
from protositex.data.tokenise import plain_tokens

logger = logging.getLogger(__name__)

MULTILINGUAL = "FacebookAI/xlm-roberta-base"
TEXTS_JUDGED, CHARACTERS_JUDGED = 200, 300
FEWEST_LETTERS = 200
MOST_UNKNOWN = 0.25
# A tokenizer needs 0.25 to 0.5 for a language that it knows, and about 1 to spell one out.
MOST_TOKENS_PER_LETTER = 0.7
PLAIN_ENGLISH = " the people in this house were always very kind"
# Numbers, emoji and punctuation take many tokens in any language.
WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
MARK = regex.compile(r"\p{M}")


def judge_fit(tokenizer: PreTrainedTokenizerBase, documents: Sequence[Document]) -> bool:
    """Warns if their words are unknown or are spelled out. False if there are too few to tell."""
    sample = documents[:: len(documents) // TEXTS_JUDGED + 1]
    words = "".join(
        f" {word}" for one in sample for word in WORD.findall(one.text[:CHARACTERS_JUDGED])
    )
    letters = count_letters(words) + len(MARK.findall(words))
    if letters < FEWEST_LETTERS:
        return False
    tokens, english = plain_tokens(tokenizer, [words, PLAIN_ENGLISH])
    unknown = tokens.count(tokenizer.unk_token_id) / max(len(tokens), 1)
    # Some encoders read every language by its characters, and were trained so.
    spells_everything = len(english) > MOST_TOKENS_PER_LETTER * count_letters(PLAIN_ENGLISH)
    if unknown > MOST_UNKNOWN:
        finding = f"{unknown:.0%} of their tokens are unknown to it"
    elif len(tokens) > MOST_TOKENS_PER_LETTER * letters and not spells_everything:
        finding = "it spells their words out, letter by letter"
    else:
        return True
    logger.warning(
        "The encoder's tokenizer does not fit these texts: %s. Expect poor scores. Train on a "
        "multilingual encoder, such as --encoder %s.",
        *(finding, MULTILINGUAL),
    )
    return True
