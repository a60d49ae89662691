"""Downloads openai/whisper-tiny, prints its file's path, and records transformers' f32 result.

Usage: record_whisper.py REFERENCE. The sound is a rising tone that throbs, in noise.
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
mel = WhisperFeatureExtractor()(sound.numpy(), sampling_rate=RATE, return_tensors="pt")
with torch.no_grad():
    found = WhisperModel.from_pretrained(MODEL).float().encoder(mel.input_features)
tensors = {"mel": mel.input_features, "features": found.last_hidden_state}
save_file({key: value.contiguous() for key, value in tensors.items()}, sys.argv[1])
print(hf_hub_download(MODEL, "model.safetensors"))
