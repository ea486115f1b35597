#!/bin/sh
# Builds cortex_m.c with the model for a Cortex-M4, in the current folder, and runs it in QEMU.
# Debian's packages: mlir-22-tools llvm-22 gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
set -eu
here=$(dirname "$0")

onnx-norm "$here/../llama.onnx" --dim batch=1 --dim sequence=8 --emit memref --entry llama \
  -o llama.mlir --report llama.json
arena_bytes=$(python3 -c 'import json; print(json.load(open("llama.json"))["memory"][0]["peak"])')

# Indices stay 64 bits wide: an int64 of the model may pass through one.
mlir-opt-22 llama.mlir --convert-linalg-to-loops --expand-strided-metadata --lower-affine \
  --convert-scf-to-cf --arith-expand=include-bf16 --convert-math-to-libm --convert-math-to-llvm \
  --finalize-memref-to-llvm --convert-func-to-llvm=use-bare-ptr-memref-call-conv \
  --convert-to-llvm --reconcile-unrealized-casts -o llama.llvm.mlir
mlir-translate-22 --mlir-to-llvmir llama.llvm.mlir -o llama.ll
target="-mtriple=thumbv7em-none-eabihf -mcpu=cortex-m4"
opt-22 -O1 $target llama.ll | llc-22 -O2 $target -filetype=obj -o llama.o

arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard --specs=rdimon.specs \
  -DARENA_BYTES="$arena_bytes" -Wl,--section-start=.vectors=0,-z,noexecstack \
  "$here/cortex_m.c" llama.o -lm -o llama.elf
qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel llama.elf
