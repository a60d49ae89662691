/* Compiled models, kept by a digest of all that went into them, and room for a run's own files.
 *
 * Entries appear by link(), and a run works on a link of its own, so any number of processes can
 * share the cache and evict from it without a lock. */
#ifndef SPGEN_CLI_CACHE_H
#define SPGEN_CLI_CACHE_H

#include "cli/session.h"

typedef struct {
    Session *session;
    const char *folder;  /* NULL if no cache can be written */
    const char *scratch; /* removed when the session ends */
    int scratch_count;
} Cache;

/* FNV-1a of 128 bits. It guards against accidents, not against forgery. */
typedef struct {
    __extension__ unsigned __int128 state;
} Digest;

Digest digest_start(void);
void digest_add(Digest *digest, const char *text);

Cache *cache_open(Session *session);

/* An unused absolute path in the scratch folder. */
const char *cache_scratch_path(Cache *cache, const char *name);

/* Gives the entry the new name `path`. False if there is none; a damaged one is removed. */
bool cache_fetch(Cache *cache, Digest key, const char *path);

/* Keeps the file if it can, with a checksum added at its end, and evicts the entries that were used
 * longest ago. */
void cache_store(Cache *cache, Digest key, const char *path);

#endif
