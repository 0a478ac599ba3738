"""A stand-in for FAST's processor, whose own class is code on the hub. transformers saves and loads it as that one."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, ProcessorMixin
from transformers.convert_slow_tokenizer import bytes_to_unicode


class UniversalActionProcessor(ProcessorMixin):
    attributes = ["bpe_tokenizer"]
    bpe_tokenizer_class = "AutoTokenizer"

    def __init__(self, bpe_tokenizer: Any, scale: float = 10, vocab_size: int = 1024, min_token: int = 0) -> None:
        super().__init__(bpe_tokenizer)
        self.scale, self.vocab_size, self.min_token = scale, vocab_size, min_token


def save_processor(folder: Path, pieces: list[bytes], scale: float, min_token: int) -> None:
    letters = bytes_to_unicode()
    vocabulary = {"".join(letters[byte] for byte in piece): index for index, piece in enumerate(pieces)}
    bpe = Tokenizer(models.BPE(vocabulary, []))
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    wrapped = PreTrainedTokenizerFast(tokenizer_object=bpe, clean_up_tokenization_spaces=False)
    UniversalActionProcessor(wrapped, scale, len(pieces), min_token).save_pretrained(folder)


def stand_in_for_lerobot() -> None:
    from lerobot.policies.pi0_fast import modeling_pi0_fast
    from lerobot.processor import tokenizer_processor

    modeling_pi0_fast.AutoProcessor = tokenizer_processor.AutoProcessor = UniversalActionProcessor
