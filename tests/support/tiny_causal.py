"""A random two-layer Llama with the tiny LLaDA's tokenizer."""

import shutil
from pathlib import Path

LLADA = Path(__file__).resolve().parents[1] / "data" / "tiny" / "llada"


def write_causal(folder):
    """Save it in `folder`. It has many end tokens, so that texts differ in length, and sampling defaults of its own."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(LLADA)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=1024,
        initializer_range=0.3,
    )
    network = LlamaForCausalLM(config)
    ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<|eot_id|>"), *range(0, len(tokenizer), 16)]
    network.generation_config.update(eos_token_id=ends, do_sample=True, top_k=3, repetition_penalty=5.0)
    network.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(LLADA / name, folder)
    return folder
