"""A random two-layer DiffusionGemma with the tiny LLaDA's tokenizer, and canvases of 8 tokens."""

import shutil

from tests.support.tiny_causal import LLADA


def write_gemma(folder):
    import torch
    from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(LLADA)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    text = {
        **sizes,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
        "head_dim": 16,
        "global_head_dim": 16,
        "num_global_key_value_heads": 1,
        "vocab_size": len(tokenizer),
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "max_position_embeddings": 1024,
        "initializer_range": 0.3,
    }
    vision = {**sizes, "model_type": "gemma4_vision", "num_hidden_layers": 1, "head_dim": 16}
    torch.manual_seed(0)
    config = DiffusionGemmaConfig(
        text_config=text, vision_config=vision | {"position_embedding_size": 4}, canvas_length=8, initializer_range=0.3
    )
    network = DiffusionGemmaForBlockDiffusion(config)
    network.generation_config.update(eos_token_id=[tokenizer.eos_token_id], pad_token_id=0, max_denoising_steps=3)
    network.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(LLADA / name, folder)
    return folder
