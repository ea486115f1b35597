/* main.c's job on a bare Cortex-M4: Arm's MPS2 board, which prints through a debugger. */
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>

enum { TOKENS = 8, VOCABULARY = 128 };

/* Inputs, outputs, then the arena. A check that fails prints its message and calls abort. */
void llama(const int64_t *input_ids, const int64_t *attention_mask, float *logits, void *arena);

static alignas(8) unsigned char arena[ARENA_BYTES];
static float logits[TOKENS][VOCABULARY];

int main(void) {
    const int64_t tokens[TOKENS] = {1, 17, 42, 5, 99, 23, 8, 64};
    const int64_t mask[TOKENS] = {1, 1, 1, 1, 1, 1, 1, 1};
    llama(tokens, mask, &logits[0][0], arena);
    const float *last = logits[TOKENS - 1];
    int best = 0;
    for (int token = 1; token < VOCABULARY; token++) {
        if (last[token] > last[best]) best = token;
    }
    printf("next token %d, logit %.3f\n", best, last[best]);
    return 0;
}

void _start(void);

static void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: switch the floating-point unit on. */
    __asm volatile("dsb\n isb");
    _start();
}

/* The processor starts from this stack pointer and this function. */
__attribute__((section(".vectors"), used)) static const struct {
    uintptr_t stack;
    void (*reset)(void);
} vectors = {0x20400000, reset};
