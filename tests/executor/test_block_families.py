"""What the block families promise beyond their reference cases."""

import json
import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils.flop_counter import FlopCounterMode

from executor import Decoding, InputError, Job, Model, inspect, load, resolve_device
from executor.checks.benchmark import Workload, run_benchmark
from executor.checks.verify import Uncached, check_tokens
from executor.loading.vocabulary import Vocabulary
from executor.network import experts
from executor.network.attention import plain_attention
from executor.network.packing import whole_pass
from executor.network.products import empty_matrix
from tests.support.checkpoints import EOS, EOT, MASK, TINY, Scripted, edit_json, random_prompts, tiny_model

SAMPLERS = {"llada2.0": "llada2", "llada2.1": "llada2", "llada2.2": "llada2.2", "sdar": "sdar", "nemotron": "nemotron"}
DELETE, SPLIT = 10, 11
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def small(sampler, **options):
    limits = {"max_post_steps": 2} if sampler in ("llada2.1", "llada2.2") else {}
    usual = {"gen_length": 16, "block_length": 8, "threshold": 0.6, "early_stop": False, **limits}
    return Decoding(sampler=sampler, **usual | options)


def ids_of(completions):
    return [completion.token_ids for completion in completions]


def scripted(family, script):
    """A block family whose logits come from `script(the ids of the block, position)`."""
    network = Scripted(script)
    network.architecture = replace(network.architecture, family=family)
    last_span = network.logits

    def logits(batch):
        assert len(batch.read_tokens.key_counts) == 1
        bounds = [batch.every_token.query_bounds[-2], len(batch.ids)]
        return last_span(replace(batch, every_token=replace(batch.every_token, query_bounds=bounds)))

    network.logits = logits
    return Model("scripted", network, Vocabulary(15, MASK, EOS, (EOS, EOT), (DELETE, SPLIT)), resolve_device("cpu"))


@every_sampler
@pytest.mark.parametrize("options", [{"threshold": None}, {"temperature": 1, "top_k": 5, "top_p": 0.9}])
def test_a_refilled_cached_batch_gives_what_each_prompt_gives_alone_and_uncached(sampler, options):
    model, decoding, prompts = tiny_model(SAMPLERS[sampler]), small(sampler, **options), random_prompts(1, 24, 22)
    plain = Model("plain", Uncached(model.network, 8), model.vocabulary, model.placement)
    alone = plain.generate(prompts, decoding, seeds=[0, 1, 2], batch_size=1)
    jobs = [Job(prompt, seed, tag=seed) for seed, prompt in enumerate(prompts)]
    stream = model.stream(lambda free: [jobs.pop()] if jobs else [], replace(decoding, early_stop=True), batch_size=2)
    stopped = {job.tag: completion for job, completion in stream}
    for index, whole in enumerate(alone):
        assert len(whole.token_ids) == 16
        assert not {model.vocabulary.mask_id, *model.vocabulary.control_ids} & set(whole.token_ids)
        assert stopped[index].token_ids == whole.token_ids[: whole.output_tokens + 1]
        assert stopped[index].confidences == pytest.approx(whole.confidences[: whole.output_tokens + 1], abs=1e-3)


@pytest.mark.parametrize("sampler", ["llada2.0", "llada2.1"])
def test_an_end_token_or_a_mask_in_the_prompts_part_of_a_block_is_left_alone(sampler):
    blocks = []
    model = scripted("llada2", lambda ids, at: (blocks.append(ids), {3: 9.0})[1])
    (done,) = model.generate([[EOS, MASK]], Decoding(6, block_length=4, sampler=sampler))
    assert done.token_ids == [3] * 6
    assert {tuple(ids[:2]) for ids in blocks[:2]} == {(EOS, MASK)}


def test_an_edit_can_take_back_an_end_token():
    model = scripted("llada2", lambda ids, at: {EOS if at == 5 and MASK in ids else 3: 20.0})
    (done,) = model.generate([[1] * 4], Decoding(4, block_length=4, sampler="llada2.1", threshold=0.5))
    assert (done.token_ids, done.commit_steps) == ([3] * 4, [0, 1, 0, 0])


def test_a_token_keeps_its_confidence_when_a_deletion_or_a_split_moves_it():
    def chance(token, p):
        return {token: 50 + math.log(p), 9: 50 + math.log(1 - p)}

    passes = {
        (MASK,) * 4: [chance(DELETE, 0.99), chance(3, 0.6), chance(4, 0.7), chance(5, 0.8)],
        (3, 4, 5, MASK): [chance(3, 0.99), chance(SPLIT, 0.99), chance(5, 0.99), chance(7, 0.99)],
        (3, MASK, 4, 5): [chance(3, 0.99), chance(6, 0.9), chance(4, 0.99), chance(5, 0.99)],
        (3, 6, 4, 5): [chance(token, 0.99) for token in (3, 6, 4, 5)],
    }
    model = scripted("llada2.2", lambda ids, at: passes[tuple(ids)][at - 4])
    (done,) = model.generate([[1] * 4], Decoding(4, block_length=4, threshold=0.5))
    assert (done.token_ids, done.confidences) == ([3, 6, 4, 5], pytest.approx([0.6, 0.9, 0.7, 0.8], abs=1e-4))


def test_the_escape_from_a_cycle_follows_the_seed():
    def script(ids, at):
        return {3: 20.0, 5: 10.0} if ids[at - 4] not in (3, 5) else {4: 20.0, 6: 10.0}

    decoding = Decoding(4, block_length=4, sampler="llada2.2", threshold=0.5, max_post_steps=4)
    histories = []
    for seed in (0, 0, 1, 2, 3):
        steps = []
        scripted("llada2.2", script).generate([[1] * 4], decoding, seeds=[seed], on_step=steps.append)
        histories.append(tuple(tuple(step.canvas_ids) for step in steps))
    assert decoding.draws_random
    assert histories[0] == histories[1]
    assert len(set(histories)) > 1
    assert {history[:2] for history in histories} == {((3,) * 4, (4,) * 4)}
    assert all(sorted(history[2]) == [3, 3, 3, 5] for history in histories)


@pytest.mark.parametrize("control", [DELETE, SPLIT])
def test_a_model_that_only_deletes_or_splits_still_ends_with_a_whole_text(control):
    model = scripted("llada2.2", lambda ids, at: {control: 20.0, DELETE + SPLIT - control: 15.0, 3: 10.0})
    (done,) = model.generate([[1] * 4], Decoding(4, block_length=4, threshold=0.5, max_post_steps=3))
    assert done.token_ids == [3] * 4


def test_block_samplers_apply_top_k_before_top_p():
    logits = {token: 50 + math.log(chance) for token, chance in {0: 0.4, 5: 0.3, 6: 0.2, 7: 0.1}.items()}
    decoding = Decoding(199, block_length=200, steps_per_block=1, temperature=1, top_k=3, top_p=0.75)
    (done,) = scripted("sdar", lambda ids, at: logits).generate([[1]], decoding)
    assert Counter(done.token_ids).keys() == {0, 5}  # the other way round, 6 would be kept too


def test_nemotron_at_block_length_1_is_greedy_left_to_right_decoding():
    model, (ids,) = tiny_model("nemotron"), random_prompts(37)
    (done,) = model.generate([ids], Decoding(8, block_length=1, early_stop=False))
    logits = model.network.logits(whole_pass([ids + done.token_ids], [45], 1, model.network.device))
    assert done.token_ids == logits[36:-1].argmax(1).tolist()
    assert (done.forward_passes, done.tokens_processed) == (8, 37 + 7)


@every_sampler
def test_reported_work_is_the_work_that_was_done(sampler, monkeypatch):
    monkeypatch.setattr(experts, "has_grouped", lambda *_: False)
    counted = {torch.ops.aten.addmm_: lambda total, x, weight, **_: 2 * x[0] * x[1] * weight[1]}
    with plain_attention(), FlopCounterMode(display=False, custom_mapping=counted) as counter:
        done = tiny_model(SAMPLERS[sampler]).generate(
            random_prompts(3, 20), small(sampler, gen_length=8, block_length=8)
        )
    # A product with one key is a multiplication, which the counter does not see.
    assert sum(completion.flops for completion in done) == pytest.approx(counter.get_total_flops(), rel=1e-4)


@pytest.mark.parametrize("kernel", [experts.padded, experts.grouped])
def test_every_kernel_for_the_experts_gives_the_same_logits(kernel, monkeypatch):
    if kernel is experts.grouped and not experts.has_grouped(torch.device("cpu"), torch.float32):
        pytest.skip("this PyTorch has no grouped product on the CPU")
    network = tiny_model("llada2").network
    batch = whole_pass(random_prompts(8), [8], 4, network.device)
    found = []
    for each in (experts.one_by_one, kernel):
        monkeypatch.setattr(experts, "_kernel_for", lambda *_, each=each: each)
        found.append(network.logits(batch))
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["llada2", "llada2.2", "sdar", "nemotron"])
@pytest.mark.parametrize("options", [{"quantize": "int8"}, {"dtype": "bfloat16"}])
def test_narrow_weights_stay_near_the_full_logits(name, options):
    model, batch = load(TINY / name, "cpu", **options), whole_pass(random_prompts(32), [24], 8, torch.device("cpu"))
    narrow, full = model.network.logits(batch).float(), tiny_model(name).network.logits(batch)
    # The median, since rounding may send a token to another expert.
    assert 0 < ((narrow - full).norm(dim=1) / full.norm(dim=1)).median() < 0.25
    assert len(model.generate([[9, 9]], Decoding(8, block_length=8, threshold=0.5, early_stop=False))[0].token_ids) == 8


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("llada2", ["model.layers.1.attention.query_key_value", "model.layers.2.mlp.experts.3.up_proj"]),
        ("sdar", ["model.layers.0.self_attn.k_proj"]),
        ("nemotron", ["encoder.layers.1.mlp.down_proj"]),
    ],
)
def test_a_lora_adapter_is_merged_into_the_named_matrices_alone(name, modules, tmp_path):
    base, parts = tiny_model(name).network.tensors(), {}
    wanted = {key: value.clone() for key, value in base.items()}
    for module in modules:
        rows, columns = base[f"{module}.weight"].shape
        down, up = torch.randn(2, columns), torch.randn(rows, 2)
        parts |= {f"base_model.model.{module}.lora_A.weight": down, f"base_model.model.{module}.lora_B.weight": up}
        wanted[f"{module}.weight"] += 3 * up @ down
    save_file(parts, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": str(TINY / name)}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    torch.testing.assert_close(load(tmp_path, "cpu").network.tensors(), wanted)


def test_the_routers_bias_keeps_its_float32_among_bfloat16_weights():
    name = "model.layers.1.mlp.gate.expert_bias"
    stored = {
        key: value for file in (TINY / "llada2").glob("model*.safetensors") for key, value in load_file(file).items()
    }
    assert torch.equal(load(TINY / "llada2", "cpu", "bfloat16").network.tensors()[name], stored[name])


def test_a_tokenizer_that_does_not_name_its_mask_has_it_found_by_its_spelling(copy_of):
    folder = copy_of("llada2")
    edit_json(folder / "tokenizer_config.json", mask_token=None)
    assert inspect(folder).vocabulary == tiny_model("llada2").vocabulary


@every_sampler
def test_attention_is_probed_on_what_each_step_saw(sampler, monkeypatch):
    model, decoding, (ids,) = tiny_model(SAMPLERS[sampler]), small(sampler), random_prompts(13)
    plain, seen, probed = Uncached(model.network, 8), [], []
    logits = model.network.logits
    monkeypatch.setattr(model.network, "logits", lambda batch: (seen.append(batch), logits(batch))[1])
    (done,) = Model("plain", plain, model.vocabulary, model.placement).generate([ids], decoding)
    monkeypatch.setattr(model.network, "logits", lambda batch: (batch.watch and probed.append(batch), logits(batch))[1])
    (record,) = model.attention([ids], [{"all": (0, 13)}], decoding, range(decoding.most_steps), [2])
    assert record.completion.token_ids == done.token_ids
    assert [each.ids.tolist() for each in probed] == [each.ids.tolist() for each in seen]
    assert [each.every_token.key_counts for each in probed] == [each.every_token.key_counts for each in seen]
    assert [each.total_tokens for each in record.shares] == [len(each.ids) for each in seen]
    assert [sum(each.shares.values()) for each in record.shares] == pytest.approx([1] * len(seen))


@every_sampler
def test_the_benchmark_and_the_checks_take_every_sampler(sampler, monkeypatch):
    monkeypatch.setattr("executor.checks.benchmark.matmul_peak", lambda placement: 1e9)
    model = tiny_model(SAMPLERS[sampler])
    plain, exact = run_benchmark(model, Workload(2, 9, 20, 8, None, 8, sampler)).timings
    assert (exact.token_agreement, exact.forward_passes) == (1, plain.forward_passes)
    assert exact.flops < plain.flops
    assert [check.passed for check in check_tokens(model, random_prompts(5, 14), small(sampler))] == [True] * 3


def test_the_checks_fail_on_a_cache_that_is_wrong(monkeypatch):
    model = tiny_model("sdar")
    logits = model.network.logits

    def forgetful(batch):
        found = logits(batch)
        if batch.cache:
            batch.cache[0].zero_()
        return found

    monkeypatch.setattr(model.network, "logits", forgetful)
    assert [check.passed for check in check_tokens(model, random_prompts(20), small("sdar"))] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("llada", {"sampler": "sdar"}, "is bidirectional"),
        ("llada", {"steps_per_block": 4}, "steps_per_block=4 is for block-diffusion models"),
        ("llada", {"gen_length": 96}, "steps=128 cannot be shared evenly among 3 blocks"),
        ("sdar", {"sampler": "llada2.1"}, "not trained for sampler='llada2.1': use sdar"),
        ("sdar", {"cache": "dual"}, "exact, and always on"),
        ("sdar", {"cfg_scale": 1}, "no guidance"),
        ("sdar", {"schedule": "dream"}, "schedule='dream'"),
        ("sdar", {"steps": 64, "steps_per_block": 4}, "steps_per_block is given too"),
        ("sdar", {"steps": 100, "sampler": "sdar"}, "no whole number"),
        ("llada2", {"editing_threshold": 0.5}, "llada2.0 sampler cannot honour editing_threshold=0.5"),
        ("llada2", {"sampler": "llada2.1", "steps": 128}, "cannot honour steps=128"),
        ("llada2", {"sampler": "llada2.1", "order": "random"}, "order='random'"),
        ("llada2.2", {"block_length": 4}, "multiple of 8"),
        ("llada2.2", {"num_to_transfer": 2}, "num_to_transfer=2"),
        ("nemotron", {"steps_per_block": 4}, "steps_per_block=4"),
        ("nemotron", {"sampler": "nemotron", "gen_length": 20}, "not a multiple"),
        ("nemotron", {"sampler": "mercury"}, "choose from llada2.0"),
        ("llada2.2", {"editing_threshold": 2}, "from 0 to 1"),
        ("llada2.2", {"max_post_steps": -1}, "at least 0"),
    ],
)
def test_a_setting_that_a_sampler_cannot_honour_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        inspect(TINY / name).check(5, Decoding(**options))


def test_settings_that_mean_the_same_to_a_block_family_share_a_key():
    def key(name, **options):
        return inspect(TINY / name).settle(Decoding(**options)).resolved()

    assert key("sdar") == key("sdar", sampler="sdar", steps_per_block=4) == key("sdar", steps=256)
    assert key("sdar", steps=128) == key("sdar", steps_per_block=2) != key("sdar")
    assert key("llada2.2") == key("llada2.2", editing_threshold=0, max_post_steps=16)
    assert key("sdar")["cache"] is None
    assert not {"sampler", "steps_per_block", "editing_threshold"} & key("llada").keys()


@pytest.mark.parametrize("name", ["nemotron", "sdar", "llada2"])
def test_a_prompt_past_the_context_is_refused(name, copy_of):
    folder = copy_of(name)
    edit_json(folder / "config.json", max_position_embeddings=24)
    model, decoding = load(folder, "cpu"), Decoding(8, block_length=8)
    assert len(model.generate(random_prompts(16), decoding)) == 1
    with pytest.raises(InputError, match="do not fit the context"):
        model.generate(random_prompts(17), decoding)


@pytest.mark.parametrize(
    ("name", "block_size", "block_length"),
    [
        ("SDAR-8B-Chat-b32", None, 32),
        ("sdar-4b-chat-b16-sft/checkpoint-100", None, 16),
        ("models--JetLM--SDAR-8B-Chat-b64/snapshots/abc", None, 64),
        ("SDAR-8B-Chat", None, 4),
        ("SDAR-8B-Chat-lr1e-5-b32", None, 4),
        ("SDAR-8B-Chat-b32-tuned", 8, 8),
    ],
)
def test_sdar_has_the_block_length_of_its_config_or_else_its_name(name, block_size, block_length, copy_of):
    folder = copy_of("sdar", name)
    edit_json(folder / "config.json", block_size=block_size)
    assert load(folder, "cpu").settle().block_length == block_length


@pytest.mark.parametrize(("name", "end_of_turn"), [("sdar", "<|im_end|>"), ("llada2", "<|role_end|>")])
def test_both_end_tokens_stop_a_text_whichever_the_tokenizer_names(name, end_of_turn, copy_of):
    folder = copy_of(name)
    edit_json(folder / "tokenizer_config.json", eos_token=end_of_turn)
    edit_json(folder / "config.json", eos_token_id=None, expert_capacity=None)
    assert inspect(folder).vocabulary.end_ids == tiny_model(name).vocabulary.end_ids


def test_a_base_model_stops_at_the_end_token_of_its_config(copy_of):
    folder = copy_of("nemotron")
    edit_json(folder / "config.json", eos_token_id=2)
    assert inspect(folder).vocabulary.end_ids == (2, 4)


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("counts", [[0] * 29 + [3, 900, 70], [900, 0, 200] + [5] * 29])
def test_a_busy_expert_does_not_pad_the_others_and_a_few_in_use_are_widened_alone(counts, quantize, monkeypatch):
    counts, x, stack = (
        torch.tensor(counts),
        torch.randn(sum(counts), 8),
        empty_matrix((32, 8, 8), "cpu", torch.float32, quantize),
    )
    stack.copy_(torch.randn(32, 8, 8))
    groups = torch.arange(32).repeat_interleave(counts), counts.cumsum(0).int()
    sizes, widened = [], experts.widened
    monkeypatch.setattr(experts, "widened", lambda part, dtype: sizes.append(len(part)) or widened(part, dtype))
    with FlopCounterMode(display=False) as counter:
        found = experts.padded(*groups)(x, stack)
    torch.testing.assert_close(found, experts.one_by_one(*groups)(x, stack))
    assert counter.get_total_flops() < 2 * (2 * x.numel() * 8)
    assert sum(sizes) < 2 * counts.count_nonzero()


@pytest.mark.parametrize("capability", [(8, 0), (12, 0)])
def test_a_card_on_which_pytorch_would_loop_over_the_experts_gets_no_grouped_product(capability, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert not experts.has_grouped.__wrapped__(torch.device("cuda"), torch.bfloat16)
