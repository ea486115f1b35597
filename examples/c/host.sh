#!/bin/sh
# Builds main.c with the model for this machine, in the current folder, and runs it.
set -eu
here=$(dirname "$0")

onnx-norm "$here/../llama.onnx" --dim batch=1 --dim sequence=8 --emit object -o llama.o
gcc -I. "$here/main.c" llama.o -lm -o llama
./llama
