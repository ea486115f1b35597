# REQUIRES: torch
# RUN: %python %s | FileCheck %s
import torch

import onnx_norm.torch


class Square(torch.nn.Module):
    def forward(self, x):
        return x.reshape(2, 2).reshape(4) ** 2


# CHECK: change[tidied]: {{[0-9]+}} nodes became 1
for change in onnx_norm.torch.export(Square().eval(), (torch.ones(4),)).report.changes:
    print(f"change[{change.code}]: {change.reason}")
