"""Train the bundled models, mini-ar and then mini: `python -m tools.train_mini`. Repeat the command to resume."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from executor.checks.verify import write_sums
from tools.mini import export, vocabulary
from tools.mini.lessons import Lessons
from tools.mini.network import TrainingLayer, TrainingNetwork
from tools.mini.training import TrainingRun, train

_ROOT = Path(__file__).parent.parent
_AR_LAYERS = 4
_EXTRA_LAYER_AT = 2  # between reading the clauses and looking them up: room to find the chain without a plan


def main(argv: Sequence[str] | None = None) -> None:
    """Train both models and save them."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--output", type=Path, default=_ROOT / "agents/models/bundled", help="where the models go")
    parser.add_argument("--checkpoints", type=Path, default=_ROOT / "checkpoints", help="where progress is kept")
    parser.add_argument("--ar-steps", type=int, default=4000, help="steps for mini-ar")
    parser.add_argument("--diffusion-steps", type=int, default=9000, help="steps for mini")
    parser.add_argument("--seed", type=int, default=0, help="for the first weights and the data")
    parser.add_argument("--no-compile", action="store_true", help="slower, but needs no C++ compiler")
    options = parser.parse_args(argv)

    torch.manual_seed(options.seed)
    options.checkpoints.mkdir(parents=True, exist_ok=True)
    tokenizer = vocabulary.build_tokenizer()
    lessons, network = Lessons(tokenizer), TrainingNetwork(tokenizer, _AR_LAYERS)
    extra_layer = TrainingLayer()
    if not options.no_compile:
        for layer in (*network.layers, extra_layer):
            layer.compile(dynamic=True)

    train(
        network,
        lessons,
        TrainingRun("mini-ar", True, options.ar_steps, options.seed),
        options.checkpoints / "mini-ar.pt",
    )
    export.save_llama(network, tokenizer, options.output / "mini-ar")

    # mini starts from mini-ar, which can already read the problems and do the arithmetic.
    network.layers.insert(_EXTRA_LAYER_AT, extra_layer)
    run = TrainingRun("mini", False, options.diffusion_steps, options.seed)
    train(network, lessons, run, options.checkpoints / "mini.pt")
    export.save_llada(network, tokenizer, options.output / "mini")
    for name in ("mini-ar", "mini"):
        write_sums(options.output / name)


if __name__ == "__main__":
    torch.set_num_threads(1)  # the matrices are too small for a second thread to pay
    torch.set_flush_denormal(True)  # sharp attention makes denormal numbers, which are slow
    main()
