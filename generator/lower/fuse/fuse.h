/* Fusion, in rounds: views go into their readers' indexes, maps into their producers' epilogues,
 * and the maps that remain into their readers. Last, what is computed twice is computed once,
 * and a decoder's first frame joins the others without a copy of those.
 *
 * It sees only whole shapes, so values are rounded at the same points on every mesh. */
#ifndef SPGEN_LOWER_FUSE_FUSE_H
#define SPGEN_LOWER_FUSE_FUSE_H

#include "lower/concatenation.h"
#include "lower/lower.h"

enum { MAX_FUSED_EXPRS = 96 };

/* The rounds, each in a file of its own. */
void reveal_views(Plan *plan);
void inline_views(Plan *plan);
void sink_maps(Plan *plan);
void inline_maps(Plan *plan);
void merge_equal_maps(Plan *plan);
void fold_first_frames(Plan *plan);

/* fuse.c */
bool is_unhinted_map(const Task *task);
bool has_check(Context *cx, const Task *task);

/* A hint may cut a row, and a row's sum is taken in f32. */
bool may_sum_rows(const Task *task);

void add_layers(Context *cx, Task *task, const Task *from);

/* reads.c. The producer's variables at the element that `read` takes of its only store. */
void bind_vars(Context *cx, const Task *producer, const Access *read, const Index **values);

/* Whether `read` may give way to the reads of the map that stores its tensor. */
bool can_read_through(const Plan *plan, const Task *reader, const Access *read);

/* An equal index or access for all points of these loops. */
const Index *simplify_index(Context *cx, const Node *loops, const Index *index);
const Access *simplify_access(Context *cx, const Node *loops, const Access *access);

/* What the guards of a read say about the reader's variables. */
typedef struct {
    bool plain; /* each only bounds a variable */
    Vars vars;
    Span inside[MAX_VARS];
} Guards;

Guards find_guards(const Access *read);
const Index *without_guards(Context *cx, const Index *index); /* which must be plain */

/* heads.c. A map over all channels becomes one over heads of `width` channels, and so does its
 * result. The first function gives a read as it would then be. */
const Access *read_by_head(Context *cx, const Task *map, const Access *read, int64_t width);
bool can_split_heads(const Plan *plan, const Task *map, const TaskList *readers, int64_t width);
void split_heads(Plan *plan, Task *map, const TaskList *readers, int64_t width);

#endif
