"""Small stock masked LMs with random weights."""

import torch
import transformers

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
OWN = {
    "Bert": SIZES,
    "Roberta": SIZES,
    "DistilBert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "ModernBert": {
        **SIZES,
        "local_attention": 8,
        "cls_token_id": 0,
        "sep_token_id": 2,
        "bos_token_id": 0,
        "eos_token_id": 2,
    },
}


def build(kind, folder, head="ForMaskedLM"):
    torch.manual_seed(0)
    shared = {"vocab_size": 40, "max_position_embeddings": 64, "pad_token_id": 1, "initializer_range": 0.5}
    getattr(transformers, kind + head)(getattr(transformers, f"{kind}Config")(**shared, **OWN[kind])).save_pretrained(
        folder
    )
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *(f"w{n}" for n in range(35))]
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    return getattr(transformers, kind + head).from_pretrained(folder, attn_implementation="eager")
