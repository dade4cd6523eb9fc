"""Time the executor beside ES-dLLM's sampler and LLaDA's likelihood, on the same weights, in one process.

    python -m tools.peers CLONES decoding [--prompt 300] [--same-products]
    python -m tools.peers CLONES flops [--prompt 300]
    python -m tools.peers CLONES accuracy
    python -m tools.peers CLONES likelihood [--text 32]

CLONES is a folder with these clones, whose code is run:

    ES-dLLM   github.com/zhuzj19/ES-dLLM at 3c5151d
    LLaDA     github.com/ML-GSAI/LLaDA at b7e6c35
    dllm      github.com/ZHZisZZ/dllm at ca17675, for its copy of LLaDA's network

decoding and flops use a canvas of 256 in blocks of 32, and 128 steps. accuracy is the bare arm of mini-math-hard's 500
problems. likelihood is timed on 32 layers of width 256, and its errors are over 100 seeds on 2 layers of width 128.

Everything runs in float32 on one thread. The contenders take turns, and times are processor times. With
--same-products the peer's matrices go through our product, which leaves out what oneDNN gives us on a CPU.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from agents.data.mini_math.generator import HARD, test_problems
from executor import Decoding, Model, load, resolve_device
from executor.checks.benchmark import LLADA_8B, Workload, random_model
from executor.decoding import FAST
from executor.network.products import product
from executor.network.transformer import Network
from tools.verdict_cost import fast_flops

MINI = Path(__file__).resolve().parent.parent / "agents" / "models" / "bundled" / "mini"
# ES-dLLM's periods for the prompt and for the whole block, in steps of one token, on a canvas of 256 in blocks of 32.
# The first keeps GSM8K's rule, the prompt at every block. The second has MATH's numbers, and so never runs it again.
SCHEDULES = {"ES-dLLM, prompt at every block": (32, 16), "ES-dLLM, prompt never again": (256, 8)}
ERROR_SEEDS = 100
SAMPLES = (16, 32, 64, 128)


def random_llada(width: int, layers: int) -> Model:
    """LLaDA-8B's proportions. The vocabulary shrinks with the layers too, so that the head keeps its share."""
    heads, rows = width // LLADA_8B.head_width, LLADA_8B.vocab_rows * width * layers // (4096 * 32)
    sizes = {"width": width, "layers": layers, "heads": heads, "kv_heads": heads, "mlp_width": 3 * width}
    return random_model(resolve_device("cpu", "float32"), replace(LLADA_8B, **sizes, vocab_rows=rows))  # type: ignore[arg-type]


def published_network(clones: Path, model: Model, same_products: bool) -> Any:
    """LLaDA's own network, with this model's weights."""
    package = sys.modules["published"] = ModuleType("published")  # dllm's own package imports all of dllm
    package.__path__ = [str(clones / "dllm" / "dllm" / "pipelines" / "llada" / "models")]
    code, arch = importlib.import_module("published.modeling_llada"), model.network.architecture
    settings = {"d_model": arch.width, "n_layers": arch.layers, "n_heads": arch.heads, "n_kv_heads": arch.kv_heads}
    settings |= dict.fromkeys(("vocab_size", "embedding_size"), arch.vocab_rows)
    config = code.LLaDAConfig(
        **settings,
        mlp_hidden_size=arch.mlp_width,
        max_sequence_length=arch.context,
        rope=True,
        rope_theta=arch.rope_theta,
        block_type="llama",
        activation_type="silu",
        layer_norm_type="rms",
        include_bias=False,
        weight_tying=False,
        init_device="cpu",
        **dict.fromkeys(("eos_token_id", "pad_token_id", "mask_token_id"), 0),  # the network reads none of these
    )
    config.use_cache = False  # transformers 5 no longer keeps this argument
    network = code.LLaDAModelLM(config, code.LLaDAModel(code.create_model_config_from_pretrained_config(config), False))
    assert isinstance(model.network, Network)
    network.load_state_dict(model.network.tensors())
    for module in network.modules():
        if same_products and isinstance(module, torch.nn.Linear):
            module.forward = partial(_our_product, module.weight)  # type: ignore[method-assign]
    return network.eval().requires_grad_(False)


def _our_product(weight: Tensor, x: Tensor) -> Tensor:
    return product(x.flatten(0, -2), weight).view(*x.shape[:-1], -1)


class EarlySkipping:
    """ES-dLLM's sampler. Its buffers become float32, its mask token is ours, and its CUDA calls are removed."""

    def __init__(self, clones: Path, model: Model, same_products: bool = False) -> None:
        sys.path.insert(0, str(clones / "ES-dLLM"))
        source = (clones / "ES-dLLM" / "generate.py").read_text(encoding="utf-8")
        edits = {"bfloat16": "float32", "126336": str(model.vocabulary.mask_id), "torch.cuda.synchronize()": "pass"}
        for theirs, ours in edits.items():
            source = source.replace(theirs, ours)
        self._code: dict[str, Any] = {}
        exec(source, self._code)
        self.network = published_network(clones, model, same_products)
        importlib.import_module("models.hook_model").transform_llada_model(self.network)

    def generate(
        self, prompts: list[list[int]], decoding: Decoding, periods: tuple[int, int] | None
    ) -> list[list[int]]:
        """The canvases, from one batch that is padded on the left. Without periods, it is a plain dual cache."""
        longest = max(map(len, prompts))
        ids = torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts])
        present = torch.tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        settings: dict[str, Any] = {"gen_length": decoding.gen_length, "block_length": decoding.block_length}
        settings |= {"token_per_step": decoding.gen_length // decoding.total_steps, "sparse_kv": 1.0}
        if periods:
            settings |= {"ESdLLM_mode": "HiddenState", "importance_score_alpha": 0.5}
            settings |= {"proportion_steps": [(1, 0), (0.5, 0.125), (0.25, 0.25)]}
            settings |= {"prompt_update_freq": periods[0], "block_update_freq": periods[1]}
        canvases, _ = self._code["batch_generate"](self.network, ids, present, settings)
        return canvases[:, longest:].tolist()  # type: ignore[no-any-return]


def take_turns(contenders: Mapping[str, Callable[[], object]], rounds: int) -> None:
    """Print each one's median time, and the median and range of its ratio to the first one's in the same round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            started = time.process_time()
            run()
            times[name].append(time.process_time() - started)
    first = next(iter(times.values()))
    for name, own in times.items():
        ratios = [seconds / ours for seconds, ours in zip(own, first, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name}: {statistics.median(own):.2f} s, {statistics.median(ratios):.2f}x ({spread})", flush=True)


def compare_decoding(options: argparse.Namespace) -> None:
    """Prompts of one length, so that ES-dLLM pads nothing."""
    model = random_llada(options.width, options.layers)
    workload = Workload(options.batch, options.prompt, options.prompt, gen_length=256, steps=128)
    prompts, decoding = workload.prompt_ids(model.vocabulary), workload.decoding()
    peer = EarlySkipping(options.clones, model, options.same_products)
    short, start = Decoding(16, 4, 8, cache="dual", early_stop=False), prompts[0][:16]
    assert peer.generate([start], short, None) == [model.generate([start], short)[0].token_ids], "the networks differ"
    contenders: dict[str, Callable[[], object]] = {
        "--fast": partial(model.generate, prompts, replace(decoding, **FAST), batch_size=options.batch)
    }
    contenders |= {name: partial(peer.generate, prompts, decoding, periods) for name, periods in SCHEDULES.items()}
    take_turns(contenders, options.rounds)


def compare_accuracy(options: argparse.Namespace) -> None:
    """The bare arm of mini-math-hard. A block of `mini` is a quarter as long, and so are ES-dLLM's periods."""
    model, problems, decoding = load(MINI, "cpu"), test_problems(level=HARD), Decoding(32, 16, 8)
    tokenizer, peer = model.tokenizer, EarlySkipping(options.clones, model)
    assert tokenizer is not None
    texts = [f"<|startoftext|>Solve: {each.text}\n\nSolution:<|eot_id|><reasoning>" for each in problems]
    prompts = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    canvases = {"--fast": [each.token_ids for each in model.generate(prompts, replace(decoding, **FAST))]}
    for name, (prompt_period, block_period) in SCHEDULES.items():
        batches = (prompts[first : first + 8] for first in range(0, len(prompts), 8))
        periods = (prompt_period // 4, block_period // 4)
        canvases[name] = [canvas for batch in batches for canvas in peer.generate(batch, decoding, periods)]
    for name, own in canvases.items():
        pairs = zip(problems, own, strict=True)
        right = sum(f"\\boxed{{{problem.answer}}}" in tokenizer.decode(canvas) for problem, canvas in pairs)
        print(f"{name}: {right / len(problems):.1%}", flush=True)


def compare_flops(options: argparse.Namespace) -> None:
    """At LLaDA-8B's true size. ES-dLLM runs on a narrow network, and each layer's tokens are priced at full width."""
    model, arch = random_llada(128, LLADA_8B.layers), LLADA_8B
    workload = Workload(1, options.prompt, options.prompt, gen_length=256, steps=128)
    peer, work = EarlySkipping(options.clones, model), list[int]()

    def charge(per_token: int, _module: object, inputs: tuple[Tensor, ...]) -> None:
        work.append(per_token * inputs[0].shape[1])

    layer_flops = 2 * arch.width * (4 * arch.width + 3 * arch.mlp_width + 2 * (options.prompt + 256))
    for block in peer.network.model.transformer.blocks:
        block.register_forward_pre_hook(partial(charge, layer_flops))
    peer.network.model.transformer.ff_out.register_forward_pre_hook(partial(charge, 2 * arch.width * arch.vocab_rows))
    for name, periods in SCHEDULES.items():
        work.clear()
        peer.generate(workload.prompt_ids(model.vocabulary), workload.decoding(), periods)
        print(f"{name}: {sum(work) / fast_flops(arch, options.prompt):.2f}x the FLOPs of --fast")


def scorers(options: argparse.Namespace, model: Model, length: int) -> tuple[Callable[..., float], Callable[[], float]]:
    """Ours, which takes a number of samples, and LLaDA's with its 128, for one text after a prompt of 32 tokens."""
    code: dict[str, Any] = {"__name__": "get_log_likelihood"}
    exec((options.clones / "LLaDA" / "get_log_likelihood.py").read_text(encoding="utf-8"), code)
    network, seeds = published_network(options.clones, model, options.same_products), count()
    (ids,) = Workload(1, 32 + length, 32 + length, gen_length=32, steps=1).prompt_ids(model.vocabulary)
    prompt, text, mask_id = ids[:32], ids[32:], model.vocabulary.mask_id

    def ours(samples: int) -> float:
        return model.score([prompt], [text], samples=samples, seeds=[next(seeds)])[0].log_likelihood

    return ours, partial(code["get_log_likelihood"], network, torch.tensor(prompt), torch.tensor(text), mask_id=mask_id)


def error_of(name: str, score: Callable[[], float]) -> float:
    """Print the mean and the standard deviation of many scores of one text, and return the latter."""
    values = [score() for _ in range(ERROR_SEEDS)]
    print(f"{name}: mean {statistics.mean(values):.2f}, SD {statistics.stdev(values):.3f}", flush=True)
    return statistics.stdev(values)


def compare_likelihood(options: argparse.Namespace) -> None:
    """Ours gets the fewest of `SAMPLES` that match LLaDA's error. Errors take many seeds, and so a smaller network."""
    print(f"A text of {options.text} tokens")
    ours, theirs = scorers(options, random_llada(128, 2), options.text)
    their_error = error_of("get_log_likelihood", theirs)
    for samples in SAMPLES:
        if error_of(f"Model.score, {samples} samples", partial(ours, samples)) <= their_error:
            break
    ours, theirs = scorers(options, random_llada(256, LLADA_8B.layers), options.text)
    take_turns(
        {f"Model.score, {samples} samples": partial(ours, samples), "get_log_likelihood": theirs}, options.rounds
    )


def main() -> None:
    comparisons = {
        "decoding": compare_decoding,
        "flops": compare_flops,
        "accuracy": compare_accuracy,
        "likelihood": compare_likelihood,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--same-products", action="store_true")
    for flag, default in (("prompt", 300), ("text", 32), ("batch", 4), ("width", 1024), ("layers", 8), ("rounds", 3)):
        parser.add_argument(f"--{flag}", type=int, default=default, help=f"Default: {default}.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    comparisons[options.comparison](options)


if __name__ == "__main__":
    main()
