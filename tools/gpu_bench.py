"""Time `bench --full` on random weights of LLaDA-8B's true size, as they are and in int8, whichever fit the card.

    python -m tools.gpu_bench [--dtype float16] [--prompts 4]

It downloads nothing, and needs only what `executor` needs. The exit status is 1 if nothing could be timed.
"""

import argparse
import gc
import sys
from dataclasses import replace

import torch

from executor import InputError, Placement, resolve_device
from executor.checks.benchmark import FULL, LLADA_8B, Workload, random_model, run_benchmark
from executor.network.attention import check_kernels


def report(placement: Placement, workload: Workload, quantize: str | None, compile: bool) -> None:
    arch, model = LLADA_8B, random_model(placement, LLADA_8B, compile, quantize)
    kernel = check_kernels(arch.heads, arch.kv_heads, arch.head_width, model.network.device, model.network.dtype)
    result = run_benchmark(model, workload, rehearse=compile)
    print(f"\n{quantize or placement.dtype} weights, {kernel} attention, batch size {result.batch_size}")
    print(f"{'Path':<14}{'Problems/s':>12}{'Ratio':>8}{'Of peak':>9}{'GB':>7}")
    for timing in result.timings:
        print(
            f"{timing.path:<14}{timing.problems_per_second:>12.3g}{timing.speedup:>7.2f}x"
            f"{timing.share_of_peak:>9.0%}{timing.peak_bytes / 1e9:>7.1f}",
            flush=True,
        )


def main(command_line: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--prompts", type=int, default=FULL.prompts)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args(command_line)
    try:
        placement = resolve_device(arguments.device, arguments.dtype)
        workload = replace(FULL, prompts=arguments.prompts)
    except InputError as error:
        print(f"Nothing was timed: {error}", file=sys.stderr)
        return 1
    print(f"{placement.card}, PyTorch {torch.__version__}, {placement.dtype}, {workload}", flush=True)
    timed = False
    for quantize in (None, "int8"):
        try:
            report(placement, workload, quantize, arguments.compile)
            timed = True
        except (InputError, torch.OutOfMemoryError) as error:
            print(f"\nLeft out: {error}")
        gc.collect()
    return 0 if timed else 1


if __name__ == "__main__":
    sys.exit(main())
