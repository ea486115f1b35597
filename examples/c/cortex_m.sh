#!/bin/sh
# Builds main.c with the model for a Cortex-M4, in the current folder, and runs it in QEMU.
# Debian's packages: gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
set -eu
here=$(dirname "$0")

onnx-norm "$here/../llama.onnx" --dim batch=1 --dim sequence=8 --emit object \
  --triple thumbv7em-none-eabihf -o llama.o
arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard --specs=rdimon.specs \
  -Wl,--section-start=.vectors=0,-z,noexecstack \
  -I. "$here/main.c" "$here/cortex_m.c" llama.o -lm -o llama.elf
qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel llama.elf
