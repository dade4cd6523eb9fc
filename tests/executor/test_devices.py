"""The accelerator paths: on fake CUDA tensors anywhere, and on a real card where there is one."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import varlen
from torch.utils._python_dispatch import TorchDispatchMode

from executor import Decoding, Job, inspect, load, packing
from executor.batch import Batch
from executor.network import Network
from tests.support.checkpoints import FAMILIES, TINY, expected, random_prompts, tiny_model

BASE = Decoding(8, 4, 4, early_stop=False)
DECODINGS = [
    BASE,
    replace(BASE, cache="dual", cfg_scale=1.0, temperature=0.5, ban_eos=True, defer_end_tokens=True),
    replace(BASE, cache="prefix", order="entropy", schedule="dream", top_k=5, top_p=0.9),
]


def ids_of(completions):
    return [completion.token_ids for completion in completions]


def started(network, vocabulary, decoding):
    batch = Batch(network, vocabulary, decoding)
    batch.admit([Job(prompt) for prompt in random_prompts(3, 40)], 2)
    return batch


class Watch(TorchDispatchMode):
    """Records operations, and fails on a copy to the host. Fake tensors fail on mixed devices and on any value read."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.names.append(str(function))
        if isinstance(result, torch.Tensor) and any(isinstance(a, torch.Tensor) and a.is_cuda for a in args):
            assert result.is_cuda, function
        return result


@pytest.mark.parametrize(("family", "decoding"), [*zip(FAMILIES, DECODINGS, strict=True)])
def test_a_fixed_schedule_stays_on_the_device_and_never_waits_for_it(family, decoding, monkeypatch):
    checkpoint = inspect(TINY / family)
    vocabulary, architecture = checkpoint.vocabulary, replace(checkpoint.architecture, layers=2)
    monkeypatch.setattr(packing, "has_fused_kernel", lambda device: True)
    # These two methods look for a CUDA driver before they dispatch; the operators behind them do not.
    monkeypatch.setattr(torch.Tensor, "copy_", lambda *pair: torch.ops.aten.copy_(*pair))
    monkeypatch.setattr(torch.Tensor, "__invert__", lambda tensor: torch.bitwise_not(tensor))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr("executor.batch.block_quotas", lambda *_: [2, 2])  # host arithmetic, which must not be faked
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        batch = started(Network(architecture, torch.device("cuda:0"), torch.bfloat16), vocabulary, decoding)
        with Watch() as watch:
            while batch.rows:
                batch.step()
                batch.advance()
    assert sum("varlen_attn" in name for name in watch.names) == 4 * 2  # one fused call a step and layer


@pytest.mark.parametrize("decoding", DECODINGS)
def test_the_fused_kernel_is_told_the_right_sequences(decoding, monkeypatch):
    """The kernel's documented meaning, written out on the CPU, must give the CPU path's tokens."""

    def kernel(q, k, v, cu_seq_q, cu_seq_k, max_q, max_k, *, enable_gqa, seqused_k):
        assert cu_seq_q.dtype == cu_seq_k.dtype == seqused_k.dtype == torch.int32
        assert len(cu_seq_q) == len(cu_seq_k) == len(seqused_k) + 1
        assert (cu_seq_q.diff().max(), seqused_k.max()) == (max_q, max_k)
        assert (cu_seq_k.diff() >= seqused_k).all()
        calls.append(enable_gqa)
        parts = []
        for (start, stop), first, count in zip(pairwise(cu_seq_q), cu_seq_k, seqused_k, strict=False):
            own = (t.transpose(0, 1) for t in (q[start:stop], k[first : first + count], v[first : first + count]))
            parts.append(torch.nn.functional.scaled_dot_product_attention(*own, enable_gqa=enable_gqa).transpose(0, 1))
        return torch.cat(parts)

    model, prompts, calls = tiny_model("dream"), random_prompts(3, 40, 12), []
    wanted = ids_of(model.generate(prompts, decoding))
    monkeypatch.setattr(packing, "_fusable", lambda q: True)
    monkeypatch.setattr(varlen, "varlen_attn", kernel)
    assert ids_of(model.generate(prompts, decoding)) == wanted
    assert set(calls) == {True}


def test_compiled_layers_have_static_shapes_and_give_the_same_tokens():
    graphs = []

    def backend(graph, inputs):
        graphs.append(inputs)
        return graph

    model = load(TINY / "qwen3-mdlm", "cpu")
    model.network.compile(backend)
    for lengths in ((3, 4), (2, 9), (11,)):
        prompts = random_prompts(*lengths)
        assert ids_of(model.generate(prompts, BASE)) == ids_of(tiny_model("qwen3-mdlm").generate(prompts, BASE))
    assert len(graphs) == 4  # three projections and the rest, whatever the layer, the step and the prompts
    assert all(isinstance(value, torch.Tensor) for inputs in graphs for value in inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("compile", [False, True])
def test_a_gpu_gives_the_reference_tokens_in_float32(family, compile):
    case = expected(family)["samples"][1]
    decoding = Decoding(case["gen_length"], case["steps"], case["block_length"], early_stop=False)
    done = load(TINY / family, "cuda", "float32", compile).generate([[1, 2], case["prompt_ids"]], decoding)
    assert done[1].token_ids == case["output_ids"]


@pytest.mark.gpu
def test_the_fused_kernel_equals_attention_one_sequence_at_a_time():
    import numpy as np

    torch.manual_seed(0)
    q, k, v = torch.randn(40, 8, 64), torch.randn(300, 2, 64), torch.randn(300, 2, 64)
    layout = np.array([[8, 32], [0, 200], [50, 90]])
    wanted = packing.attend(q, k, v, packing.Ragged.of(*layout, q.device))
    fused = packing.attend(*(t.cuda().half() for t in (q, k, v)), packing.Ragged.of(*layout, torch.device("cuda")))
    torch.testing.assert_close(fused.cpu().float(), wanted, atol=1e-2, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("decoding", DECODINGS)
def test_a_step_never_synchronises_a_real_gpu(decoding):
    model = load(TINY / "dream", "cuda")
    batch = started(model.network, model.vocabulary, decoding)
    rows = batch.rows
    torch.cuda.set_sync_debug_mode("error")
    try:
        while batch.rows:
            batch.step()
            batch.advance()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(model.vocabulary.mask_id not in canvas for canvas, _, _ in batch.read(rows))
