/* From a file's bytes to text. */
#ifndef SPGEN_SPEC_SOURCE_H
#define SPGEN_SPEC_SOURCE_H

#include "base/diagnostic.h"

typedef struct {
    const unsigned char *data;
    size_t size;
} Bytes;

/* Stops one byte past the limit on a spec's size. A failure is reported at `wanted_at`. */
Bytes source_read(Context *cx, const char *path, Location wanted_at);

/* UTF-8 or UTF-16 with any line ends becomes UTF-8 with line feeds and no byte order mark. */
const Source *source_decode(Context *cx, const char *path, Bytes bytes);

/* From a byte of the text to its place, and back. */
Location source_locate(const Source *source, size_t offset);
const char *source_find(Location at);

#endif
