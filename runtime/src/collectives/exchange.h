/* The one operation behind every collective: each rank gets the pieces of its new box from the
 * ranks that have them. */
#ifndef SPGEN_RUNTIME_EXCHANGE_H
#define SPGEN_RUNTIME_EXCHANGE_H

#include "collectives/layout.h"

typedef struct {
    sp_layout from, to;
    /* The ranks hold terms of a sum. Otherwise a rank that has the whole tensor uses its own. */
    bool partial;
    float scale;
} sp_exchange;

/* If it communicates, it enters a collective call, which the caller leaves. */
sp_status sp_exchange_run(sp_comm *comm, const sp_exchange *exchange, cudaStream_t stream);

#endif
