"""The accelerator paths: on fake CUDA tensors anywhere, and on a real card where there is one."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from executor import Decoding, Job, inspect, load
from executor.batch import Batch
from executor.network import attention
from executor.network.transformer import Network
from tests.support.checkpoints import FAMILIES, TINY, expected, random_prompts, tiny_model

BASE = Decoding(8, 4, 4, early_stop=False)
DECODINGS = [
    BASE,
    replace(BASE, cache="dual", refresh=0.25, cfg_scale=1.0, temperature=0.5, ban_eos=True, defer_end_tokens=True),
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
    monkeypatch.setattr(attention, "has_flash", lambda device: True)
    # These two methods look for a CUDA driver before they dispatch; the operators behind them do not.
    monkeypatch.setattr(torch.Tensor, "copy_", lambda *pair: torch.ops.aten.copy_(*pair))
    monkeypatch.setattr(torch.Tensor, "__invert__", lambda tensor: torch.bitwise_not(tensor))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr("executor.filling.block_quotas", lambda *_: [2, 2])  # host arithmetic, which must not be faked
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        batch = started(Network(architecture, torch.device("cuda:0"), torch.bfloat16), vocabulary, decoding)
        with Watch() as watch:
            while batch.rows:
                batch.step()
                batch.advance()
    assert sum("_flash_attention_forward" in name for name in watch.names) == 4 * 2  # one fused call a step and layer


def test_nothing_is_added_by_index_in_int64_which_mps_refuses(monkeypatch):
    dtypes, index_add = set(), torch.Tensor.index_add_

    def watched(tensor, *arguments):
        dtypes.add(tensor.dtype)
        return index_add(tensor, *arguments)

    monkeypatch.setattr(torch.Tensor, "index_add_", watched)
    tiny_model("llada").generate(random_prompts(3), BASE)
    assert dtypes == {torch.int32}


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


@pytest.mark.parametrize("compile", [False, True])
def test_each_device_gives_the_reference_tokens_in_float32(family, compile, device):
    case = expected(family)["samples"][1]
    decoding = Decoding(case["gen_length"], case["steps"], case["block_length"], early_stop=False)
    done = load(TINY / family, device, "float32", compile).generate([[1, 2], case["prompt_ids"]], decoding)
    assert done[1].token_ids == case["output_ids"]


@pytest.mark.parametrize("decoding", DECODINGS)
def test_a_step_never_waits_for_the_device(decoding, device):
    model = load(TINY / "dream", device, "bfloat16")
    batch = started(model.network, model.vocabulary, decoding)
    rows = batch.rows
    on_waiting = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda mode: None
    on_waiting("error")
    try:
        while batch.rows:
            batch.step()
            batch.advance()
    finally:
        on_waiting("default")
    assert all(model.vocabulary.mask_id not in canvas.ids for canvas in batch.read(rows))
