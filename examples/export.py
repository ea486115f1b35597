"""Export an integer to a float power, which torch.onnx.export truncates to [1, 5, 32]."""

import torch

import onnx_norm.torch


class Power(torch.nn.Module):
    def forward(self, base, exponent):
        return base**exponent


model, args = Power().eval(), (torch.tensor([2, 3, 4]), torch.tensor([0.5, 1.5, 2.5]))
program = onnx_norm.torch.export(model, args, "model.onnx", target="ort", verify=True)
print(program.report)
print(program.verification)
