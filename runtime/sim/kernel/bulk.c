/* The copy engine. As with cp.async, a destination holds NaN until its copy lands. */
#include "host/memory.h"
#include "host/tensor_map.h"
#include "kernel/counters.h"
#include "kernel/mbarrier.h"
#include "kernel/proxy.h"

#include <spgen/hopper.h>
#include <string.h>

typedef struct {
    uint32_t to, bytes;
    const void *from;
} run_copy;

typedef struct {
    uint32_t to, bytes;
    tensor_map map;
    int at[MAX_MAP_DIMS];
} box_copy;

_Static_assert(sizeof(box_copy) <= MAX_LANDING_BYTES, "a barrier holds a copy's state");

static uint32_t row_of(uint32_t address) {
    return (address - SP_SIM_SHARED_BASE) / 16;
}

static void begin_copy(const char *call, int line, uint32_t to, uint32_t bytes) {
    sim_check_shared_row(call, line, (uintptr_t)sim_shared_at(to));
    sim_check_shared_row(call, line, (uintptr_t)sim_shared_at(to) + bytes - 16);
    memset(sim_shared_at(to), SIM_NAN_BYTE, bytes);
    sim_begin_writing(row_of(to), bytes / 16);
    if (sim_counters)
        sim_counters->bulk_bytes += bytes;
}

static void land_run(const void *state) {
    const run_copy *self = state;
    memcpy(sim_shared_at(self->to), self->from, self->bytes);
    sim_engine_wrote(row_of(self->to), self->bytes / 16);
}

void sp_sim_copy_bulk(int line, const char *name, uint32_t barrier, uint32_t to, const void *global,
                      int bytes) {
    if (bytes <= 0 || bytes % 16 != 0)
        sim_abort_kernel(cudaErrorIllegalInstruction,
                         "sp_copy_bulk on line %d: %d bytes are no positive multiple of 16", line,
                         bytes);
    sp_sim_require_aligned(global, 16);
    const guarded *source = sim_allocation_near(global);
    if (source && !sim_guard_holds(source, global, (size_t)bytes))
        sim_abort_kernel(cudaErrorIllegalAddress,
                         "sp_copy_bulk on line %d reads outside an allocation of %zu bytes", line,
                         source->bytes);
    const run_copy copy = {to, (uint32_t)bytes, global};
    begin_copy("sp_copy_bulk", line, to, copy.bytes);
    sim_land_with_phase((barrier_use){line, name, barrier}, copy.bytes, land_run, &copy,
                        sizeof copy);
}

/* Where one of the box's rows starts in the tensor, at index 0 of the fastest dim; NULL outside. */
static const unsigned char *source_row(const box_copy *self, uint32_t row) {
    const tensor_map *map = &self->map;
    uint64_t offset = 0;
    for (int dim = 1; dim < map->dims; row /= map->box[dim++]) {
        const uint64_t index = (uint64_t)((int64_t)self->at[dim] + row % map->box[dim]);
        if (index >= map->size[dim])
            return NULL;
        offset += index * map->stride[dim];
    }
    return map->data + offset;
}

static void land_box(const void *state) {
    const box_copy *self = state;
    const int64_t element = (int64_t)self->map.stride[0],
                  end = (int64_t)self->map.size[0] * element;
    const uint32_t row_bytes = self->map.box[0] * (uint32_t)element;
    memset(sim_shared_at(self->to), 0, self->bytes);
    for (uint32_t row = 0; row < self->bytes / row_bytes; row++) {
        const unsigned char *from = source_row(self, row);
        for (uint32_t chunk = 0; from && chunk < row_bytes; chunk += 16) {
            const int64_t first = self->at[0] * element + chunk;
            const uint32_t to = self->to + row * row_bytes + chunk;
            if (first >= 0 && first < end)
                memcpy(sim_shared_at(sim_swizzled(to, self->map.swizzle_bytes)), from + first,
                       (size_t)(end - first < 16 ? end - first : 16));
        }
    }
    sim_engine_wrote(row_of(self->to), self->bytes / 16);
}

/* NULL for none. */
static const char *fault_of(const box_copy *copy, int dims, uint64_t bytes) {
    if (copy->map.dims != dims)
        return "the map has another number of dims";
    if (copy->to % (8U * copy->map.swizzle_bytes) != 0)
        return "the destination is not aligned to 128 bytes and to the swizzle's pattern";
    if (copy->at[0] * (int64_t)copy->map.stride[0] % 16 != 0)
        return "the box does not start at a multiple of 16 bytes";
    return bytes > MAX_SHARED_BYTES ? "the box is larger than shared memory" : NULL;
}

void sp_sim_copy_box(int line, const char *name, uint32_t barrier, uint32_t to,
                     const sp_tensor_map *map, int dims, const int *at) {
    box_copy copy = {.to = to};
    memcpy(&copy.map, map, sizeof copy.map);
    if (copy.map.magic != TENSOR_MAP_MAGIC || dims < 2 || dims > MAX_MAP_DIMS)
        sim_abort_kernel(cudaErrorIllegalInstruction,
                         "sp_copy_box on line %d needs an encoded map of 2 to 5 dims", line);
    uint64_t bytes = copy.map.stride[0];
    for (int dim = 0; dim < dims; dim++) {
        copy.at[dim] = at[dim];
        bytes *= copy.map.box[dim];
    }
    const char *fault = fault_of(&copy, dims, bytes);
    if (fault)
        sim_abort_kernel(cudaErrorIllegalInstruction, "sp_copy_box on line %d: %s", line, fault);
    copy.bytes = (uint32_t)bytes;
    begin_copy("sp_copy_box", line, to, copy.bytes);
    sim_land_with_phase((barrier_use){line, name, barrier}, copy.bytes, land_box, &copy,
                        sizeof copy);
}
