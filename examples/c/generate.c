/* Continues a text with SmolLM2, with no heap: generate TOKENIZER.json "A prompt" [TOKENS]. */
#define _POSIX_C_SOURCE 200809L
#include <stdalign.h>

#include "smol.h"
#include "tokenizer.h"

enum {
    MAX_LENGTH = SMOL_SIZE_TOTAL_SEQUENCE_LENGTH_MAX,
    MAX_STEP = SMOL_SIZE_SEQUENCE_LENGTH_MAX,
    LAST_SPECIAL_TOKEN = 2, /* Those up to here end a text. */
};

static alignas(SMOL_ARENA_ALIGNMENT) char arena[SMOL_ARENA_BYTES];
static void *inputs[smol_count_of_inputs], *outputs[smol_count_of_outputs];

static void say(int file, const char *bytes, size_t length) {
    if (write(file, bytes, length) != (ssize_t)length) _exit(1);
}

static void fail(const char *message) {
    say(STDERR_FILENO, message, strlen(message));
    _exit(1);
}

static int number_of(const onnx_norm_port *ports, const char *name) {
    for (int n = 0; ports[n].name; n++) {
        if (!strcmp(ports[n].name, name)) return n;
    }
    fail("this model has other inputs or outputs\n");
    return -1;
}

/* Each cache gets one buffer, which is an output and an input. */
static void give_buffers(void) {
    static alignas(64) char pool[48 << 20];
    size_t used = 0;
    for (int n = 0; n < smol_count_of_outputs; n++) {
        const onnx_norm_port *port = &smol_outputs[n];
        outputs[n] = pool + used;
        if (port->in_place_of >= 0) inputs[port->in_place_of] = outputs[n];
        used += ((size_t)port->max_bytes + 63) / 64 * 64;
        if (used > sizeof pool) fail("the outputs need a larger pool\n");
    }
}

/* Adds `count` tokens to the `past` ones in the caches, and returns the most likely next one. */
static int step(int64_t *tokens, int past, int count) {
    int64_t sizes[smol_count_of_sizes], result_sizes[smol_count_of_result_sizes];
    sizes[SMOL_SIZE_SEQUENCE_LENGTH] = count;
    sizes[SMOL_SIZE_PAST_SEQUENCE_LENGTH] = past;
    sizes[SMOL_SIZE_TOTAL_SEQUENCE_LENGTH] = past + count;
    inputs[number_of(smol_inputs, "input_ids")] = tokens + past;
    void *arenas[] = {arena};
    if (smol_run(inputs, sizes, outputs, result_sizes, arenas)) fail("a check in smol.h failed\n");

    int logits = number_of(smol_outputs, "logits"), best = 0;
    int64_t choices = smol_outputs[logits].max_shape[2];
    const float *last = (const float *)outputs[logits] + (count - 1) * choices;
    for (int token = 1; token < choices; token++) {
        if (last[token] > last[best]) best = token;
    }
    return best;
}

int main(int argc, char **argv) {
    static int64_t tokens[MAX_LENGTH], mask[MAX_LENGTH];
    if (argc < 3) fail("usage: generate TOKENIZER.json PROMPT [TOKENS]\n");
    if (!load_vocabulary(argv[1])) fail("cannot read the tokenizer's vocabulary\n");
    int length = encode(argv[2], tokens, MAX_LENGTH), wanted = argc > 3 ? atoi(argv[3]) : 12;
    if (length < 1) fail("the prompt is empty, too long, or has a byte that no token has\n");
    for (int n = 0; n < MAX_LENGTH; n++) mask[n] = 1;
    give_buffers();
    inputs[number_of(smol_inputs, "attention_mask")] = mask;

    say(STDOUT_FILENO, argv[2], strlen(argv[2]));
    for (int past = 0; wanted > 0 && length < MAX_LENGTH;) {
        int count = length - past < MAX_STEP ? length - past : MAX_STEP;
        int next = step(tokens, past, count);
        if ((past += count) < length) continue; /* A long prompt takes several steps. */
        if (next <= LAST_SPECIAL_TOKEN) break;
        say(STDOUT_FILENO, vocabulary[next].bytes, vocabulary[next].length);
        tokens[length++] = next;
        wanted--;
    }
    say(STDOUT_FILENO, "\n", 1);
    return 0;
}
