/* Bookkeeping for hand-written parallel code: which named tensors are sharded at present.
 *
 * Every call is local, and none touches the device. */
#ifndef SPGEN_TRACKER_H
#define SPGEN_TRACKER_H

#include <spgen/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sp_tracker sp_tracker;
typedef void sp_warning_handler(void *user, const char *message);

/* `warn` may be NULL. */
sp_status sp_tracker_create(sp_tracker **tracker, sp_warning_handler *warn, void *user);
void sp_tracker_destroy(sp_tracker *tracker);

/* Warns if `name` is sharded already. */
sp_status sp_tracker_shard(sp_tracker *tracker, const char *name);

/* Warns if `name` is not sharded. */
sp_status sp_tracker_gather(sp_tracker *tracker, const char *name);

/* Fails, naming them all, if any tensors were sharded and never gathered. */
sp_status sp_tracker_validate(const sp_tracker *tracker);

/* Forgets all records, for the next pass. */
void sp_tracker_reset(sp_tracker *tracker);

#ifdef __cplusplus
}
#endif

#endif
