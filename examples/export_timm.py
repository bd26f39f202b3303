"""Export a timm model for `features=`: python export_timm.py NAME FILE.onnx

NAME is such as resnet18.a1_in1k, or hf-hub:BVRA/MegaDescriptor-L-384. This needs `timm` and
`onnxscript`, but the index then needs only the extra `onnx`.
"""

import sys

import timm
import torch


class EmbeddingAndMap(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        features = self.model.forward_features(image)
        return self.model.forward_head(features, pre_logits=True), features


name, file = sys.argv[1:]
model = timm.create_model(name, pretrained=True)
config = timm.data.resolve_model_data_config(model)
example = torch.zeros(1, *config["input_size"])
outputs = ["embedding", "features"]
torch.onnx.export(EmbeddingAndMap(model).eval(), example, file, output_names=outputs, verbose=False)
mean, std = (",".join(map(str, config[key])) for key in ("mean", "std"))
print(f"--features {file} --input-mean {mean} --input-std {std}")
