import torch
from transformers import LlamaConfig, LlamaForCausalLM


def make():
    torch.manual_seed(0)
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8, "num_attention_heads": 16}
    model = LlamaForCausalLM(LlamaConfig(**sizes, use_cache=False))
    return model.to("cuda", torch.bfloat16).eval(), torch.randint(32000, (4, 512), device="cuda")
