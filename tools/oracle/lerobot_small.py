"""LeRobot hard-codes the sizes of π0.5 and π0. `shrink` changes those, and nothing else, for its own programs."""

from typing import Any

from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi05 import modeling_pi05

VOCABULARY = 768
WIDTHS = {"gemma_2b": 32, "gemma_300m": 16}
VISION = {"hidden_size": 72, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}


def shrink() -> None:
    """Call it once. Policies then have the sizes of those in tests/fixtures/lerobot/runs."""
    for module in (modeling_pi05, modeling_pi0):
        shrink_module(module)


def shrink_module(module: Any) -> None:
    paligemma, expert = module.PaliGemmaForConditionalGenerationWithPiGemma, module.PiGemmaForCausalLM

    def small_gemma(variant: str) -> Any:
        return module.GemmaConfig(WIDTHS[variant], depth=2, mlp_dim=32, num_heads=8, num_kv_heads=1, head_dim=8)

    def small_paligemma(config: Any) -> Any:
        config.vision_config.update(VISION | {"projection_dim": config.text_config.hidden_size})
        config.text_config.vocab_size = VOCABULARY
        return paligemma(config=config)

    def small_expert(config: Any) -> Any:
        config.vocab_size = VOCABULARY
        return expert(config=config)

    module.get_gemma_config = small_gemma
    module.PaliGemmaForConditionalGenerationWithPiGemma, module.PiGemmaForCausalLM = small_paligemma, small_expert
