"""Does the cross-check raise false alarms on real models, and what does it cost?

Run it in an image that has the packages of real-models.txt. Each trial is a fresh process that
takes a few steps with one model. It prints a line of JSON for each, and then the totals.
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

STEPS = 4
DTYPES = ("float32", "bfloat16", "float16")
_DECODER = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
_DECODER |= {"num_key_value_heads": 4, "vocab_size": 32000, "pad_token_id": 0}
# transformers' name of each architecture, its task, and what differs from its default size.
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "gemma2", "mixtral"), ("CausalLM", _DECODER)),
    **dict.fromkeys(("gpt2", "opt"), ("CausalLM", {})),
    **dict.fromkeys(("bert", "roberta", "distilbert", "electra"), ("MaskedLM", {})),
    "t5": ("Seq2SeqLM", {"num_decoder_layers": 2, "decoder_start_token_id": 0}),
    "vit": ("ImageClassification", {}),
}
TIMM = (
    "convnext_atto",
    "efficientnet_b0",
    "vit_tiny_patch16_224",
    "mobilenetv3_small_050",
    "mixer_s32_224",
    "regnety_002",
)
TORCHVISION = ("resnet18", "resnet50", "mobilenet_v2", "squeezenet1_1", "vgg11")
PRETRAINED = {
    "distilbert/distilgpt2": "CausalLM",
    "distilbert/distilbert-base-uncased": "MaskedLM",
    "google-t5/t5-small": "Seq2SeqLM",
    "timm/resnet18.a1_in1k": None,
}
LAYERS = 3  # of a transformer with random weights, so that many can be compiled in one run


def _network(name: str) -> tuple[Any, str | None]:
    """The model, and transformers' name for its task."""
    if name in TORCHVISION:
        import torchvision

        return torchvision.models.get_model(name), None
    if name in TIMM or name.startswith("timm/"):
        import timm

        if name in TIMM:
            return timm.create_model(name, drop_rate=0.1, drop_path_rate=0.1), None
        return timm.create_model(f"hf_hub:{name}", pretrained=True), None
    import transformers

    if task := PRETRAINED.get(name):
        return getattr(transformers, f"AutoModelFor{task}").from_pretrained(name), task
    task, sizes = TRANSFORMERS[name]
    config = transformers.AutoConfig.for_model(name, **sizes)
    config.num_hidden_layers = LAYERS
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:LAYERS]
    return getattr(transformers, f"AutoModelFor{task}").from_config(config), task


def _loss(torch: Any, model: Any, task: str | None, device: str, dtype: Any) -> Any:
    batch, length = (8, 256) if device == "cuda" else (2, 32)
    if task and task.endswith("LM"):
        tokens = torch.randint(3, 20000, (batch, length), device=device)
        return model(input_ids=tokens, labels=tokens).loss
    images = torch.randn(batch, 3, 224, 224, device=device, dtype=dtype)
    labels = torch.randint(2, (batch,), device=device)
    scores = model(images).logits if task else model(images)
    return torch.nn.functional.cross_entropy(scores.float(), labels)


def trial(name: str, mode: str, dtype_name: str) -> dict[str, Any]:
    """Training in half precision uses autocast, and inference uses weights of that type."""
    import torch

    from torchkiln_core.startup.runner import this_runner

    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", getattr(torch, dtype_name)
    is_training = mode == "training"
    torch.manual_seed(0)
    network, task = _network(name)
    stored = torch.float32 if is_training else dtype
    model = torch.compile(network.to(device, stored).train(is_training))
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
    scaler = torch.amp.GradScaler(device, 1024.0, enabled=dtype == torch.float16)
    checks, steps, checking = this_runner().job.compiled.cross_checks, [], []
    for _ in range(STEPS):
        start = time.monotonic()
        with torch.set_grad_enabled(is_training), torch.autocast(device, dtype, dtype != stored):
            loss = _loss(torch, model, task, device, stored)
        if is_training:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        loss.item()
        steps.append(round(time.monotonic() - start, 2))
        checking.append(round(sum(each.seconds for each in checks), 2))
    return {"step_s": steps, "checking_s": checking, "graphs": list(map(asdict, checks))}


def _in_a_process(case: tuple[str, ...], end: float) -> dict[str, Any] | None:
    """None if there was no time for it."""
    try:
        command = [sys.executable, __file__, "--one", *case]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=max(0, end - time.monotonic())
        )
    except subprocess.TimeoutExpired:
        return None
    found = json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else {}
    result = {"case": case, **(found or {"error": done.stderr[-1500:], "graphs": []})}
    print(json.dumps(result), flush=True)
    return result


def _cases(names: list[str]) -> list[tuple[str, ...]]:
    """Each model comes early in both modes, and the types take turns, in case time runs out."""
    return [
        (name, mode, DTYPES[(turn + number + place) % len(DTYPES)])
        for turn in range(len(DTYPES))
        for place, mode in enumerate(("training", "inference"))
        for number, name in enumerate(names)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="MODEL", help="default: all with random weights"
    )
    parser.add_argument("--pretrained", action="store_true", help="download some, for the CPU")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=86400, help="start nothing after this")
    parser.add_argument("--one", nargs=3, metavar=("MODEL", "MODE", "DTYPE"))
    args = parser.parse_args()
    if args.one:
        print(json.dumps(trial(*args.one)))
        return 0
    cases = _cases(args.names or [*TORCHVISION, *TIMM, *TRANSFORMERS])
    if args.pretrained:
        cases = list(itertools.product(PRETRAINED, ("training", "inference"), DTYPES[:1]))
    end = time.monotonic() + args.seconds
    with ThreadPoolExecutor(args.workers) as pool:
        results = list(filter(None, pool.map(lambda case: _in_a_process(case, end), cases)))
    statuses = Counter(graph["status"] for each in results for graph in each["graphs"])
    failed = sum("error" in each for each in results)
    models = len({each["case"][0] for each in results if "error" not in each})
    print(f"{len(results)} of {len(cases)} trials ran, of {models} models; {failed} failed")
    print(f"graphs: {dict(statuses)}")
    return int(bool(failed or statuses["cured"]))


if __name__ == "__main__":
    sys.exit(main())
