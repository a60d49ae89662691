/* Names for what a node's loop variables and operands are there for. graph.h fixes their order. */
#ifndef SPGEN_GRAPH_ROLES_H
#define SPGEN_GRAPH_ROLES_H

#include <string.h>

#include "graph/graph.h"

/* A set of loop variables, with a bit for each. */
typedef uint32_t Vars;

/* Empty for -1, which stands for no variable. */
static inline Vars var_set(int var) {
    return var < 0 || var > MAX_VARS ? 0 : 1U << var;
}

static inline bool has_var(Vars vars, int var) {
    return (vars & var_set(var)) != 0;
}

static inline Vars vars_before(int var) {
    return var_set(var) - 1;
}

/* The outermost and the innermost of a set; -1 if it is empty. */
static inline int first_var(Vars vars) {
    return vars ? __builtin_ctz(vars) : -1;
}

static inline int last_var(Vars vars) {
    return vars ? 31 - __builtin_clz(vars) : -1;
}

#define FOR_EACH_VAR(var, vars)                                                                    \
    for (int var = first_var(vars); var >= 0; var = first_var((vars) & ~vars_before(var + 1)))

#define FOR_EACH_VAR_OUTWARDS(var, vars)                                                           \
    for (int var = last_var(vars); var >= 0; var = last_var((vars)&vars_before(var)))

static inline Vars all_vars(const Node *node) {
    return vars_before(node->var_count);
}

static inline Vars free_vars(const Node *node) {
    return vars_before(node->free_count);
}

static inline Vars summed_vars(const Node *node) {
    return all_vars(node) & ~free_vars(node);
}

/* How many values those variables take together. All of a node's may pass 2^63. */
static inline double count_points(const Node *node, Vars vars) {
    double points = 1;
    FOR_EACH_VAR (var, vars)
        points *= (double)node->vars[var].size;
    return points;
}

/* For variables that number the elements of one tensor, such as tokens or taps. */
static inline int64_t count_values(const Node *node, Vars vars) {
    return (int64_t)count_points(node, vars);
}

/* The channels that the tensor cores sum over: a contraction's input channel, or the place within
 * a head of attention's scores. */
static inline int depth_var(const Node *node) {
    return last_var(summed_vars(node));
}

/* Of a contraction: the positions within its window. */
static inline Vars tap_vars(const Node *node) {
    return summed_vars(node) & ~var_set(depth_var(node));
}

/* The first with several values, or -1. Only along it is a part of their points one run. */
static inline int slowest_var(const Node *node, Vars vars) {
    FOR_EACH_VAR (var, vars)
        if (node->vars[var].size > 1)
            return var;
    return -1;
}

/* Of attention's key gradient: the query head, among those that share a key. Otherwise -1. */
static inline int member_var(const Node *node) {
    return node->attention.pass == ATTEND_KEY_GRADIENT ? node->free_count : -1;
}

/* Of attention: the tokens that get a result, and those of the other side, which they sum over. */
static inline Vars own_token_vars(const Node *node) {
    Vars vars = 0;
    for (int i = 0; i < node->attention.sequence_count; i++)
        vars |= var_set(node->attention.sequence[i]);
    return vars;
}

static inline Vars other_token_vars(const Node *node) {
    return summed_vars(node) & ~var_set(depth_var(node)) & ~var_set(member_var(node));
}

/* The positions on the other side that the window reaches from those in `own`, past its ends too.
 */
static inline Span window_reach(const Attention *attention, Span own) {
    Reach window = attention->window;
    bool of_keys = attention->pass == ATTEND_KEY_GRADIENT;
    int64_t first = own.lo / window.run - (of_keys ? window.after : window.before);
    int64_t end = ceil_div(own.hi, window.run) + (of_keys ? window.before : window.after);
    return (Span){first * window.run, end * window.run};
}

/* Of FOLD_LISTED: the free variable that numbers the lists. */
static inline int list_var(const Node *node) {
    return node_find_var(node, 'e');
}

/* The planner's letters for the terms of a sum that is cut: by mesh axis, and among blocks. */
#define RANK_LETTERS "pqm"
_Static_assert(sizeof RANK_LETTERS == MAX_MESH_AXES + 1, "a letter for each mesh axis");
enum { PART_LETTER = 'j' };

/* And for what each peer gets of a token in an all-to-all. */
enum { BUNDLE_LETTER = 'b' };

/* Batch, space, time, tokens, and the parts of a sum: the axes that follow the size of a job. The
 * others (channels, heads, groups, taps) belong to the model. */
static inline bool is_size_letter(char letter) {
    return (letter >= 'A' && letter <= 'Z' && letter != 'C') || letter == PART_LETTER ||
           memchr(RANK_LETTERS, letter, MAX_MESH_AXES);
}

/* Of the taps along a window's first, second or third axis. */
static inline char tap_letter(int axis) {
    return (char)('x' + axis);
}

enum { LISTED_VALUE, LISTED_MEMBER, LISTED_FROM, LISTED_TO };
enum { CONTRACT_INPUT, CONTRACT_WEIGHT };
enum { CORRELATE_GRADIENT, CORRELATE_INPUT };
enum { ATTEND_QUERY, ATTEND_KEY, ATTEND_VALUE, ATTEND_GRADIENT, ATTEND_LOG_SUM, ATTEND_DELTA };

/* How many of attention's operands, from the first on, have a head for each token. */
static inline int head_operand_count(const Node *node) {
    return node->attention.pass == ATTEND_FORWARD ? ATTEND_GRADIENT : ATTEND_LOG_SUM;
}

/* NULL if it has none. */
static inline const Access *attend_extra(const Node *node, AttendExtra extra) {
    int operand = node->attention.extras[extra];
    return operand ? node->operands[operand] : NULL;
}

/* Whether it stores the gradient of each score, for a bias, and so must visit them all. */
static inline bool stores_scores(const Node *node) {
    return node->attention.pass == ATTEND_QUERY_GRADIENT && node->store_count > 1;
}

/* Whether each query sees a range of keys that may start after the first. */
static inline bool attends_in_range(const Node *node) {
    return node->attention.window.run || attend_extra(node, EXTRA_FROM);
}

/* Whether attention has no bias, and no mask but perhaps a causal one. */
static inline bool attends_plainly(const Node *node) {
    return !attends_in_range(node) && !attend_extra(node, EXTRA_BIAS) &&
           !attend_extra(node, EXTRA_KEY_MASK);
}

/* Whether an operand of attention lies along its own tokens. */
static inline bool is_own_operand(const Node *node, int operand) {
    bool of_queries = operand == ATTEND_QUERY || operand == ATTEND_GRADIENT;
    return of_queries != (node->attention.pass == ATTEND_KEY_GRADIENT);
}

#endif
