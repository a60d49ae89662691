/* Patterns for fill_in(), of one or a few layers with a line each, that cover the ops and keys.
 *
 * The caller defines these words. $new is the result's label, $in that of the input, and $any an
 * earlier one. Of the input's axes, $a, $b and $c are distinct and seldom N or C; $d and $e are any
 * two; $axes and $sizes are all of them, $shuffled reorders them, and $renamed gives them other
 * letters. */
#ifndef SPGEN_TESTS_RANDOM_PATTERNS_H
#define SPGEN_TESTS_RANDOM_PATTERNS_H

#include "dice.h"

/* The top-level key that defines the block `residual`. */
extern const char pattern_blocks[];

/* Defines the other words that they use. */
void define_pattern_words(Dice *dice);

const char *some_pattern(Dice *dice);

#endif
