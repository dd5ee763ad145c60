"""Run by the Python that has torch: detector_reference.py DIRECTORY

For each of CASES, saves a small untrained detector and its image processor in DIRECTORY/CASE, with a frame in
frame.png and transformers' detections in that frame in expected.json. The frame needs no resampling.
"""

import json
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import transformers

COMMON = {"id2label": {0: "boat", 1: "buoy", 2: "bird"}, "d_model": 32, "num_queries": 12}
COMMON |= {"decoder_layers": 1, "decoder_ffn_dim": 32}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 32], "depths": [1, 1, 1, 1]}
MAX_SIZE = {"size": {"max_height": 320, "max_width": 320}}
PADDING = MAX_SIZE | {"do_pad": True, "pad_size": {"height": 320, "width": 320}}


def build_rt_detr_config():
    return transformers.RTDetrConfig(
        **COMMON,
        backbone_config=transformers.RTDetrResNetConfig(**RESNET, out_indices=[2, 3, 4]),
        encoder_in_channels=[8, 16, 32],
        encoder_hidden_dim=32,
        encoder_ffn_dim=32,
        decoder_in_channels=[32, 32, 32],
    )


def build_rf_detr_config():
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=84, out_indices=[1, 2]
    )
    return transformers.RfDetrConfig(**COMMON, backbone_config=backbone, group_detr=1, c2f_num_blocks=1)


def build_conditional_detr_config():
    backbone = transformers.ResNetConfig(**RESNET, out_features=["stage4"])
    return transformers.ConditionalDetrConfig(
        **COMMON, backbone_config=backbone, encoder_layers=1, encoder_ffn_dim=32
    )


RT_DETR_PROCESSOR = transformers.RTDetrImageProcessorPil
CASES = {
    "rt_detr_free": (build_rt_detr_config, RT_DETR_PROCESSOR(**MAX_SIZE), (320, 192)),
    "rt_detr_padded": (build_rt_detr_config, RT_DETR_PROCESSOR(**PADDING), (320, 180)),
    "rt_detr_default": (build_rt_detr_config, RT_DETR_PROCESSOR(), (640, 640)),
    # RF-DETR's own processor needs torchvision. This one differs from it only in resampling.
    "rf_detr": (
        build_rf_detr_config,
        transformers.DeformableDetrImageProcessorPil(size={"height": 168, "width": 168}),
        (168, 168),
    ),
    "conditional_detr_padded": (
        build_conditional_detr_config,
        transformers.ConditionalDetrImageProcessorPil(**PADDING),
        (320, 180),
    ),
}


def save_case(directory, build_config, processor, frame_size):
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(build_config()).eval()
    for name, parameter in model.named_parameters():  # The default weights barely respond to the input.
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter, nonlinearity="relu" if "backbone" in name else "linear")
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    noise = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    frame = PIL.Image.fromarray(noise).resize(frame_size)
    frame.save(directory / "frame.png")
    inputs = processor(frame, return_tensors="pt")
    # The processor makes training boxes relative to the padded input, so that is the target size.
    [result] = processor.post_process_object_detection(
        model(**inputs), threshold=0, target_sizes=[inputs["pixel_values"].shape[2:]]
    )
    (directory / "expected.json").write_text(
        json.dumps({key: value.tolist() for key, value in result.items()})
    )


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for case, parameters in CASES.items():
        save_case(Path(sys.argv[1], case), *parameters)
