import torch
from transformers import T5Config, T5EncoderModel


def make():
    """A six-layer T5 encoder in bf16, with random weights, and a padded batch of 32 x 512 tokens."""
    torch.manual_seed(0)
    config = T5Config(d_model=768, d_ff=2048, num_layers=6, num_heads=12, feed_forward_proj="gated-gelu")
    with torch.device("cuda"):
        model = T5EncoderModel(config).bfloat16().eval()
        tokens = torch.randint(1, config.vocab_size, (32, 512))
        mask = (torch.arange(512) < torch.randint(256, 513, (32, 1))).long()
    return model, {"input_ids": tokens, "attention_mask": mask}
