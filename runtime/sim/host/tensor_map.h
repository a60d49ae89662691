/* What the simulator keeps in the opaque bytes of a tensor map. */
#ifndef SIM_TENSOR_MAP_H
#define SIM_TENSOR_MAP_H

#include <stdint.h>

enum { TENSOR_MAP_MAGIC = 0x746d6170, MAX_MAP_DIMS = 5 };

/* The fastest dim is first. */
typedef struct {
    uint32_t magic;
    uint8_t dims;
    uint8_t swizzle_bytes; /* 16 for none */
    const unsigned char *data;
    uint64_t size[MAX_MAP_DIMS];
    uint64_t stride[MAX_MAP_DIMS]; /* in bytes; the first is an element's size */
    uint16_t box[MAX_MAP_DIMS];
} tensor_map;

#endif
