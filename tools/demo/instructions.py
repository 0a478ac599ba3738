"""The ways in which the demo policy is told its task, and a tokenizer that knows their words."""

import json
import random
import string
from pathlib import Path

import sentencepiece

VERBS = ["carry", "put", "move", "take", "bring", "place", "drop", "Carry", "Put", "Move"]
THINGS = ["block", "cube", "box", "one"]
PLACES = ["zone", "circle", "area", "spot"]
PHRASES = [
    "{verb} the {block} {thing} {to} the {zone} {place}",
    "{verb} the {block} {thing} {to} the {zone} {place}",
    "please {verb} the {block} {thing} {to} {zone}",
    "{verb} {block} {to} {zone}.",
    "{block} {to} {zone}",
    "the {zone} {place} needs the {block} {thing}",
    "pick up the {block} {thing} and {verb} it {to} the {zone} {place}",
]


def phrase(block: str, zone: str, dice: random.Random) -> str:
    """Some have a nonsense word, so that the policy learns to pass over words that it does not know."""
    words = {"verb": VERBS, "thing": THINGS, "place": PLACES, "to": ["to", "in", "into", "on", "onto"]}
    chosen = {slot: dice.choice(options) for slot, options in words.items()}
    if dice.random() < 0.15:
        chosen[dice.choice(list(words))] = "".join(dice.choices(string.ascii_letters, k=dice.randint(1, 3)))
    return dice.choice(PHRASES).format(block=block, zone=zone, **chosen)


def write_tokenizer(folder: Path, tasks: list[str]) -> int:
    """As Gemma's, but far smaller, and with a piece for each number of a state. Returns its size."""
    special = {"pad": 0, "eos": 1, "bos": 2, "unk": 3}
    size = 768
    states = (" ".join(str((3 * index + i) % 256) for i in range(3)) for index in range(len(tasks)))
    prompts = [f"Task: {task}, State: {state};" for task, state in zip(tasks, states, strict=True)]
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*prompts, *["Action: "] * len(prompts)]),
            model_writer=file,
            model_type="bpe",
            vocab_size=size,
            character_coverage=1.0,
            byte_fallback=True,
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            normalization_rule_name="identity",
            user_defined_symbols=["<mask>", "\n"],
            num_threads=1,
            minloglevel=2,
            **{f"{name}_id": index for name, index in special.items()},
            **{f"{name}_piece": f"<{name}>" for name in special},
        )
    settings = {"tokenizer_class": "GemmaTokenizer", "add_bos_token": True, "add_eos_token": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    return size
