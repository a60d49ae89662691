/* The passes that settle where things lie and when they happen, and the check of the result. */
#ifndef SPGEN_SCHEDULE_SCHEDULE_H
#define SPGEN_SCHEDULE_SCHEDULE_H

#include "place/place.h"

void lay_out_buffers(Plan *plan);
void lay_out_buffer(Plan *plan, Buffer *buffer);
void order_tasks(Plan *plan);
void schedule_steps(Plan *plan);
void route_moves(Plan *plan);
void allocate_memory(Plan *plan);
void verify_plan(Plan *plan);

/* cost.c. One rank's work over one pass of the declared input: forward, and any backward. */
typedef struct {
    int64_t launches, exchanges, bytes_sent, flops;
    int64_t bytes_moved; /* what its kernels read and write, each operand once a launch */
} Cost;

/* Adds to each rank's entry. */
void add_step_costs(Plan *plan, const Step *step, bool pass, Cost *costs);
void cost_add(Cost *total, Cost cost, int64_t times);

/* What the step reads and writes on the first rank, over one pass. */
int64_t step_bytes_moved(const Plan *plan, const Step *step);

/* memory.c: the weight or constant that a buffer of STORAGE_WEIGHT is, or is packed from. */
const Tensor *weight_source(const Buffer *buffer);

/* The rest is shared within this folder. core.c narrows `core` to the whole tiles that read nothing
 * which the exchange brings. False if no rank has any. */
bool find_core(Plan *plan, const Task *task, const Exchange *exchange, Region *core);

/* routes.c: the bytes that one element of a Traffic stands for in the longest call; and what a rank
 * packs and unpacks of its traffic. */
int64_t move_unit_bytes(const Plan *plan, const Move *move);
Traffic packed_traffic(const Plan *plan, const Move *move, Traffic all);

/* verify_memory.c */
void verify_memory(const Plan *plan);

/* arena.c and wheels.c: each returns the bytes that it used. */
int64_t allocate_arena(Plan *plan, const BufferList *all, int64_t start);
int64_t allocate_caches(Plan *plan, const BufferList *by_birth, int64_t offset);

#endif
