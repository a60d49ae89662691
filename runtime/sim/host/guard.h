/* Memory that shows stray accesses:
 *
 *   | inaccessible | ... fence | bytes | fence | inaccessible |
 *
 * The bytes end as near the inaccessible pages as their alignment allows. Fences read as NaN, and a
 * write to one is found afterwards. */
#ifndef SIM_GUARD_H
#define SIM_GUARD_H

#include <stdbool.h>
#include <stddef.h>

enum { SIM_NAN_BYTE = 0xff }; /* repeated, a NaN in every format */

typedef struct {
    unsigned char *pages, *end; /* the accessible part */
    unsigned char *start;
    size_t bytes;
} guarded;

/* Room for up to `capacity` bytes. */
bool sim_guard_map(guarded *memory, size_t capacity);
void sim_guard_unmap(guarded *memory);

/* Places the bytes and their fences. `alignment` divides 256. */
void sim_guard_place(guarded *memory, size_t bytes, size_t alignment);
bool sim_guard_intact(const guarded *memory);

/* Whether an address is in the mapping, margins included. */
bool sim_guard_near(const guarded *memory, const void *address);
bool sim_guard_holds(const guarded *memory, const void *address, size_t bytes);

#endif
