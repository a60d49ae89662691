"""Downloads openai/whisper-tiny and records transformers' f32 result: record_whisper.py REFERENCE

It prints the checkpoint's path, and the worst error of transformers itself in f16, as `spgen check`
measures it. The sound is a rising tone that throbs, in noise.
"""

import sys

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from transformers import WhisperFeatureExtractor, WhisperModel

MODEL = "openai/whisper-tiny"
RATE, SECONDS = 16000, 30

torch.manual_seed(0)
time = torch.arange(RATE * SECONDS) / RATE
sound = 0.3 * torch.sin(1000 * time + 200 * time**2) * torch.sin(9 * time)
sound += 0.01 * torch.randn_like(time)
extracted = WhisperFeatureExtractor()(sound.numpy(), sampling_rate=RATE, return_tensors="pt")
mel = extracted.input_features.contiguous()
encoder = WhisperModel.from_pretrained(MODEL).encoder.requires_grad_(False)
features = encoder.float()(mel).last_hidden_state.contiguous()
f16_error = encoder.half()(mel.half()).last_hidden_state - features
save_file({"mel": mel, "features": features}, sys.argv[1])
print(hf_hub_download(MODEL, "model.safetensors"))
print((f16_error.abs().max() / features.abs().max()).item())
