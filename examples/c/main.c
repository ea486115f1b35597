/* Prints the token that examples/llama.onnx expects after eight others. */
#include <stdalign.h>
#include <stdio.h>

#include "llama.h"

static alignas(LLAMA_ARENA_ALIGNMENT) unsigned char arena[LLAMA_ARENA_BYTES];
static float logits[LLAMA_LOGITS_ELEMENTS];

int main(void) {
    const int64_t tokens[LLAMA_INPUT_IDS_ELEMENTS] = {1, 17, 42, 5, 99, 23, 8, 64};
    const int64_t mask[LLAMA_ATTENTION_MASK_ELEMENTS] = {1, 1, 1, 1, 1, 1, 1, 1};
    int failed = llama(tokens, mask, logits, arena);
    if (failed) {
        fprintf(stderr, "check %d failed: llama.h says which that is\n", failed);
        return 1;
    }
    const int shape[] = LLAMA_LOGITS_SHAPE;
    const int vocabulary = shape[LLAMA_LOGITS_RANK - 1];
    const float *last = logits + LLAMA_LOGITS_ELEMENTS - vocabulary;
    int best = 0;
    for (int token = 1; token < vocabulary; token++) {
        if (last[token] > last[best]) best = token;
    }
    printf("next token %d, logit %.3f\n", best, last[best]);
    return 0;
}
