/* A byte-level BPE tokenizer, as GPT-2 and SmolLM2 have, in static memory. */
#include <ctype.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_VOCABULARY = 1 << 16, MAX_WORD = 256 };

static struct { const char *bytes; size_t length; } vocabulary[MAX_VOCABULARY];

/* The file spells a byte that does not print as a character from U+0100 on. */
static char byte_of(unsigned character) {
    if (character < 256) return (char)character;
    character -= 256;
    return (char)(character <= 32 ? character : character <= 66 ? character + 94 : 173);
}

/* Reads the entries of "vocab" in a tokenizer.json, and decodes each where it is. */
static bool load_vocabulary(const char *path) {
    static char text[1 << 23];
    int file = open(path, O_RDONLY);
    if (file < 0 || read(file, text, sizeof text - 4) < 0 || close(file)) return false;
    char *at = strstr(text, "\"vocab\": {");
    if (!at) return false;
    for (at += strlen("\"vocab\": {"); *(at += strspn(at, ", \r\n")) == '"';) {
        char *start = ++at, *end = start;
        while (*at && *at != '"') {
            at += *at == '\\';
            unsigned first = (unsigned char)*at++;
            *end++ = byte_of(first < 0x80 ? first : (first & 0x1F) << 6 | (*at++ & 0x3F));
        }
        long token = strtol(at + strlen("\":"), &at, 10);
        if (token < 0 || token >= MAX_VOCABULARY) return false;
        vocabulary[token].bytes = start;
        vocabulary[token].length = (size_t)(end - start);
    }
    return *at == '}';
}

static int token_of(const char *bytes, size_t length) {
    int token = 0;
    while (token < MAX_VOCABULARY &&
           (vocabulary[token].length != length || memcmp(vocabulary[token].bytes, bytes, length))) {
        token++;
    }
    return token;
}

static int kind_of(char byte) {
    unsigned char code = (unsigned char)byte;
    return code >= 0x80 || isalpha(code) ? 'a' : isdigit(code) ? '0' : isspace(code) ? ' ' : '.';
}

/* A word is a run of one kind of character, with the space before it. Returns the tokens' number,
 * or -1 if they do not fit or a byte has none. */
static int encode(const char *text, int64_t *tokens, int room) {
    int count = 0;
    while (*text) {
        size_t starts[MAX_WORD + 1], parts = text[0] == ' ' && text[1];
        for (int kind = kind_of(text[parts]); text[parts] && parts < MAX_WORD; parts++) {
            if (kind_of(text[parts]) != kind) break;
        }
        for (size_t part = 0; part <= parts; part++) starts[part] = part;
        for (;;) { /* Tokens are numbered in the order of their merges. */
            size_t best = 0;
            int least = MAX_VOCABULARY;
            for (size_t part = 1; part < parts; part++) {
                int token = token_of(text + starts[part - 1], starts[part + 1] - starts[part - 1]);
                if (token < least) least = token, best = part;
            }
            if (!best) break;
            memmove(starts + best, starts + best + 1, (parts-- - best) * sizeof *starts);
        }
        for (size_t part = 0; part < parts; part++) {
            int token = token_of(text + starts[part], starts[part + 1] - starts[part]);
            if (count == room || token == MAX_VOCABULARY) return -1;
            tokens[count++] = token;
        }
        text += starts[parts];
    }
    return count;
}
