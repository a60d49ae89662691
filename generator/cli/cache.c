#include "cli/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli/files.h"

enum { DEFAULT_MEGABYTES = 1024, KEY_DIGITS = 32, ABANDONED_SECONDS = 7 * 24 * 3600 };

#define SCRATCH_PREFIX "spgen-run-"

__extension__ typedef unsigned __int128 Wide;

typedef struct {
    const char *path;
    int64_t bytes;
    double used_at;
} Entry;

Digest digest_start(void) {
    return (Digest){(Wide)0x6c62272e07bb0142 << 64 | 0x62b821756295c58d};
}

static void digest_bytes(Digest *digest, const char *bytes, size_t size) {
    const Wide prime = (Wide)1 << 88 | 0x13b;
    for (size_t i = 0; i < size; i++)
        digest->state = (digest->state ^ (unsigned char)bytes[i]) * prime;
}

/* The terminator counts too, and keeps "ab", "c" apart from "a", "bc". */
void digest_add(Digest *digest, const char *text) {
    digest_bytes(digest, text, strlen(text) + 1);
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *preferred_folder(Context *cx) {
    const char *own = setting("SPGEN_CACHE"), *shared = setting("XDG_CACHE_HOME");
    const char *home = setting("HOME");
    if (own)
        return own;
    if (shared)
        return path_join(cx, shared, "spgen");
    return home ? path_join(cx, home, ".cache/spgen") : NULL;
}

static char *make_scratch(Context *cx, const char *folder) {
    char resolved[PATH_MAX];
    if (!folder || !make_folders(cx, folder) || !realpath(folder, resolved))
        return NULL;
    return mkdtemp(format(cx, "%s/" SCRATCH_PREFIX "XXXXXX", resolved));
}

static void remove_scratch(void *path) {
    remove_tree(path);
}

Cache *cache_open(Session *session) {
    Context *cx = session->cx;
    Cache *cache = NEW(cx, Cache);
    session_hold_signals();
    char *scratch = make_scratch(cx, preferred_folder(cx));
    if (scratch) {
        cache->folder = path_folder(cx, scratch);
    } else {
        const char *fallback = setting("TMPDIR") ? setting("TMPDIR") : "/tmp";
        scratch = make_scratch(cx, fallback);
        if (!scratch)
            session_fail(session, "cannot make a folder in %s: %s", fallback, strerror(errno));
    }
    session_defer(session, remove_scratch, scratch);
    cache->session = session;
    cache->scratch = scratch;
    return cache;
}

const char *cache_scratch_path(Cache *cache, const char *name) {
    return format(cache->session->cx, "%s/%d-%s", cache->scratch, cache->scratch_count++, name);
}

static const char *entry_path(const Cache *cache, Digest key) {
    return format(cache->session->cx, "%s/%016" PRIx64 "%016" PRIx64 ".so", cache->folder,
                  (uint64_t)(key.state >> 64), (uint64_t)key.state);
}

/* An entry ends with the digest of its key and contents, which a loader never looks at. */
static bool is_intact(Context *cx, Digest key, const char *path) {
    Text entry = {.cx = cx};
    if (!read_file(path, &entry) || entry.length < sizeof key)
        return false;
    digest_bytes(&key, entry.data, entry.length - sizeof key);
    return memcmp(entry.data + entry.length - sizeof key, &key, sizeof key) == 0;
}

static bool seal(Context *cx, Digest key, const char *path) {
    Text entry = {.cx = cx};
    FILE *file = read_file(path, &entry) ? fopen(path, "a") : NULL;
    if (!file)
        return false;
    digest_bytes(&key, entry.data, entry.length);
    bool written = fwrite(&key, sizeof key, 1, file) == 1;
    return fclose(file) == 0 && written;
}

bool cache_fetch(Cache *cache, Digest key, const char *path) {
    if (!cache->folder || link(entry_path(cache, key), path) != 0)
        return false;
    if (!is_intact(cache->session->cx, key, path)) {
        unlink(entry_path(cache, key));
        unlink(path);
        return false;
    }
    utimensat(AT_FDCWD, path, NULL, 0);
    return true;
}

/* The folder may hold other files, which are not ours to remove. */
static bool is_entry(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && strcmp(name + KEY_DIGITS, ".so") == 0;
}

static bool is_abandoned_scratch(const char *name, const struct stat *info) {
    return strncmp(name, SCRATCH_PREFIX, strlen(SCRATCH_PREFIX)) == 0 &&
           time(NULL) - info->st_mtime > ABANDONED_SECONDS;
}

static int latest_first(const void *a, const void *b) {
    double first = ((const Entry *)a)->used_at, second = ((const Entry *)b)->used_at;
    return (first < second) - (first > second);
}

static double byte_limit(void) {
    const char *megabytes = setting("SPGEN_CACHE_MB");
    return 1e6 * (megabytes ? strtod(megabytes, NULL) : DEFAULT_MEGABYTES);
}

static void evict(Context *cx, const char *folder) {
    LIST(Entry) entries = {0};
    StringList names = list_folder(cx, folder);
    FOR_EACH (name, names) {
        const char *path = path_join(cx, folder, *name);
        struct stat info;
        if (lstat(path, &info) != 0)
            continue;
        double used_at = (double)info.st_mtim.tv_sec + 1e-9 * (double)info.st_mtim.tv_nsec;
        if (is_entry(*name))
            PUSH(cx, entries, (Entry){path, info.st_size, used_at});
        else if (is_abandoned_scratch(*name, &info))
            remove_tree(path);
    }
    if (entries.count)
        qsort(entries.items, (size_t)entries.count, sizeof(Entry), latest_first);
    double room = byte_limit();
    FOR_EACH (entry, entries) {
        room -= (double)entry->bytes;
        if (room < 0)
            unlink(entry->path);
    }
}

void cache_store(Cache *cache, Digest key, const char *path) {
    if (cache->folder && seal(cache->session->cx, key, path) &&
        link(path, entry_path(cache, key)) == 0)
        evict(cache->session->cx, cache->folder);
}
