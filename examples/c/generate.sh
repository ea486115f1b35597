#!/bin/sh
# Builds generate.c in the current folder, and runs it: generate.sh FOLDER "A prompt" [TOKENS]
# The folder has the 4-bit export of SmolLM2-135M. docs/decoders.md shows how to make it.
set -eu
here=$(dirname "$0") folder=$1
shift

onnx-norm "$folder/model.onnx" --emit object -o smol.o --dim batch_size=1 --dim kv_cache_dim=64 \
  --range sequence_length=1:64 --range past_sequence_length=0:511 \
  --range total_sequence_length=1:512 --in-place present=past_key_values
gcc -O2 -I. "$here/generate.c" smol.o -lm -o generate
./generate "$folder/tokenizer.json" "$@"
