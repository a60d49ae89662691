/* Seeded choices, and text made from patterns of them. */
#ifndef SPGEN_TESTS_SPEC_DICE_H
#define SPGEN_TESTS_SPEC_DICE_H

#include "base/table.h"

/* Start one as `Dice dice = {cx, .seed = seed}`. */
typedef struct {
    Context *cx;
    uint64_t seed, draws;
    Table words;
} Dice;

/* From 0 to sides - 1. */
int roll(Dice *dice, int sides);

/* From `least` to `most`. */
int roll_between(Dice *dice, int least, int most);

/* Lets "$word" stand for a pattern. Words are in lower case. */
void dice_define(Dice *dice, const char *word, const char *pattern);

/* In a pattern, "<a|b>" is one of its choices, and "#" a number from 1 to 4. */
const char *fill_in(Dice *dice, const char *pattern);

#endif
