"""Models of transformers and timm, with random weights. Without a GPU they are shrunk."""

import os
from collections.abc import Callable
from typing import Any

NAMES = ("llama-train", "llama-generate", "convnext-train")
Step = Callable[[], float]


def _llama(torch: Any, device: str) -> tuple[Any, Any]:
    from transformers import LlamaConfig, LlamaForCausalLM

    layers, width, inner, words = (16, 2048, 5632, 32000) if device == "cuda" else (1, 64, 128, 99)
    config = LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=inner,
        vocab_size=words,
        num_attention_heads=16,
        num_key_value_heads=4,
        pad_token_id=0,
        eos_token_id=None,
    )
    batch = int(os.environ.get("LLAMA_BATCH", "4"))
    with torch.device(device):
        return LlamaForCausalLM(config).bfloat16(), torch.randint(1, words, (batch, 512))


def _training(loss: Callable[[], Any]) -> Step:
    def step() -> float:
        (value := loss()).backward()
        return float(value.item())

    return step


def step_of(name: str, torch: Any) -> Step:
    """It returns a number by which two runs can be compared."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "convnext-train":
        import timm

        kind, batch, side = (
            ("convnext_tiny", 32, 224) if device == "cuda" else ("test_convnext", 2, 32)
        )
        network = torch.compile(timm.create_model(kind).to(device))
        images = torch.randn(batch, 3, side, side, device=device)
        in_half = torch.autocast(device, torch.bfloat16)
        return _training(in_half(lambda: network(images).float().square().mean()))
    model, tokens = _llama(torch, device)
    if name == "llama-train":
        compiled = torch.compile(model)
        return _training(lambda: compiled(input_ids=tokens, labels=tokens, use_cache=False).loss)
    # On a GPU, transformers compiles the decoding step when the cache is static.
    options = {"max_new_tokens": 16, "do_sample": False, "cache_implementation": "static"}
    return lambda: float(model.eval().generate(tokens[:1, :8], **options).sum())
