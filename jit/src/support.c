#include "support.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

__extension__ typedef unsigned __int128 Wide;

sp_digest sp_digest_start(void) {
    return (sp_digest){0x6c62272e07bb0142, 0x62b821756295c58d};
}

void sp_digest_bytes(sp_digest *digest, const void *data, size_t size) {
    const Wide prime = (Wide)1 << 88 | 0x13b;
    Wide state = (Wide)digest->high << 64 | digest->low;
    for (size_t i = 0; i < size; i++)
        state = (state ^ ((const unsigned char *)data)[i]) * prime;
    *digest = (sp_digest){(uint64_t)(state >> 64), (uint64_t)state};
}

/* The terminator counts too, and keeps "ab", "c" apart from "a", "bc". */
void sp_digest_text(sp_digest *digest, const char *text) {
    sp_digest_bytes(digest, text, strlen(text) + 1);
}

bool sp_digest_equal(sp_digest a, sp_digest b) {
    return a.high == b.high && a.low == b.low;
}

sp_path sp_path_of(const char *pattern, ...) {
    sp_path path;
    va_list arguments;
    va_start(arguments, pattern);
    int length = vsnprintf(path.text, sizeof path.text, pattern, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path.text)
        path.text[0] = '\0';
    return path;
}

static bool read_exactly(int file, char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = read(file, data + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += got < 0 ? 0 : (size_t)got;
    }
    return true;
}

bool sp_read_whole(const char *path, sp_bytes *bytes) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    struct stat info;
    char *data = fstat(file, &info) == 0 ? calloc((size_t)info.st_size + 1, 1) : NULL;
    bool whole = data && read_exactly(file, data, (size_t)info.st_size);
    close(file);
    if (whole)
        *bytes = (sp_bytes){data, (size_t)info.st_size};
    else
        free(data);
    return whole;
}

bool sp_write_whole(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wbe");
    if (!file)
        return false;
    bool written = fwrite(data, 1, size, file) == size;
    return fclose(file) == 0 && written;
}

bool sp_make_folders(const char *path) {
    sp_path start = sp_path_of("%s/", path);
    for (char *slash = start.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(start.text, 0777); /* any folder but the last may refuse, if it exists */
        *slash = '/';
    }
    return access(start.text, X_OK) == 0;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk, (void)remove(path);
    return 0;
}

void sp_remove_tree(const char *path) {
    enum { OPEN_FOLDERS = 8 };
    nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

const char *sp_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool sp_find_function(void *library, const char *name, void *pointer) {
    void *symbol = dlsym(library, name);
    memcpy(pointer, &symbol, sizeof symbol);
    return symbol;
}
