"""Run by the Python that has torch: reference.py IMAGE OUTPUT_DIRECTORY

Prints transformers' DINOv2 patch features of IMAGE as JSON, and saves a small untrained YOLOS detector in
OUTPUT_DIRECTORY/yolos.
"""

import json
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import transformers

torch.manual_seed(0)
torch.set_grad_enabled(False)
rgb = np.asarray(PIL.Image.open(sys.argv[1]).convert("RGB")) / 255
normalized = (rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
input_tensor = torch.tensor(normalized).float().permute(2, 0, 1)[None]
dinov2 = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
patch_tokens = dinov2(input_tensor).last_hidden_state[0, 1:]

yolos_config = transformers.YolosConfig(
    id2label={0: "boat", 1: "buoy"},
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    image_size=[64, 64],
)
yolos_directory = Path(sys.argv[2], "yolos")
transformers.YolosForObjectDetection(yolos_config).save_pretrained(yolos_directory)
(yolos_directory / "preprocessor_config.json").write_text("{}")
print(json.dumps(patch_tokens.tolist()))
