#include "spec/spelling.h"

#include <ctype.h>
#include <string.h>

/* Only the ends of longer words are compared, and only so many words: errors must come fast. */
enum { LONGEST_WORD = 48, MOST_OFFERS = 20000, MOST_LISTED = 16 };

static int lower(char letter) {
    return tolower((unsigned char)letter);
}

static const char *skip_module(const char *word) {
    static const char *const modules[] = {"torch.", "nn.", "functional.", "F."};
    for (int i = 0; i < COUNT_OF(modules); i++)
        if (strncmp(word, modules[i], strlen(modules[i])) == 0)
            word += strlen(modules[i]);
    return word;
}

bool same_word(const char *written, const char *known) {
    for (written = skip_module(written);; written++, known++) {
        written += *written == '_' || *written == '-';
        known += *known == '_' || *known == '-';
        if (lower(*written) != lower(*known))
            return false;
        if (!*written)
            return true;
    }
}

static int least(int a, int b) {
    return a < b ? a : b;
}

static const char *word_end(const char *word) {
    size_t length = strlen(word);
    return length > LONGEST_WORD ? word + length - LONGEST_WORD : word;
}

/* Insertions, deletions, changes and swaps of neighbours, whatever the letter case. */
static int edit_distance(const char *a, const char *b) {
    int rows = (int)strlen(a);
    int columns = (int)strlen(b);
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            int change = cost[i - 1][j - 1] + (lower(a[i - 1]) != lower(b[j - 1]));
            cost[i][j] = least(change, least(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

static int tolerance(const char *written) {
    return ((int)strlen(word_end(written)) + 1) / 3;
}

/* A word that holds the other, as "kernel_size" does "kernel", is just near enough. */
static int word_distance(const char *written, const char *known) {
    int distance = edit_distance(word_end(written), word_end(known));
    bool holds = strlen(written) > 2 && strlen(known) > 2 &&
                 (strstr(word_end(written), known) || strstr(word_end(known), written));
    return holds ? least(distance, tolerance(written)) : distance;
}

Guess guess_start(Context *cx, const char *written) {
    return (Guess){.written = written, .distance = tolerance(written) + 1, .known = {.cx = cx}};
}

void guess_offer(Guess *guess, const char *known) {
    if (++guess->offered > MOST_OFFERS)
        return;
    if (guess->offered <= MOST_LISTED)
        text_join(&guess->known, ", ", known);
    int distance = word_distance(guess->written, known);
    if (distance < guess->distance) {
        guess->best = known;
        guess->distance = distance;
    }
}

void guess_offer_keys(Guess *guess, const Table *table) {
    for (size_t i = 0; table && i < table->capacity; i++)
        if (table->entries[i].value)
            guess_offer(guess, table->entries[i].key);
}

const char *guess_advice(const Guess *guess) {
    Context *cx = guess->known.cx;
    if (guess->best)
        return format(cx, "; did you mean '%s'?", guess->best);
    if (guess->offered && guess->offered <= MOST_LISTED)
        return format(cx, "; known here: %s", text_string(&guess->known));
    return "";
}
