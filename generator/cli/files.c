#include "cli/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 16, MOST_LINKS = 40 };

const char *path_join(Context *cx, const char *folder, const char *name) {
    return format(cx, "%s%s%s", folder, path_ends_with(folder, "/") ? "" : "/", name);
}

const char *path_folder(Context *cx, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash)
        return ".";
    return slash == path ? "/" : format(cx, "%.*s", (int)(slash - path), path);
}

bool path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && strcmp(path + length - tail, ending) == 0;
}

const char *path_follow_links(Context *cx, const char *path) {
    char target[PATH_MAX];
    for (int links = 0; links < MOST_LINKS; links++) {
        ssize_t length = readlink(path, target, sizeof target);
        if (length <= 0)
            return path;
        const char *next = format(cx, "%.*s", (int)length, target);
        path = *next == '/' ? next : path_join(cx, path_folder(cx, path), next);
    }
    fail(cx, "cannot write %s: %s", path, strerror(ELOOP));
}

static bool is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* Another process may be making the same folders. */
static bool make_folder(const char *path) {
    if (mkdir(path, 0777) == 0)
        return true;
    int reason = errno;
    bool exists = is_folder(path);
    errno = reason == EEXIST ? ENOTDIR : reason;
    return exists;
}

bool make_folders(Context *cx, const char *path) {
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        if (slash > path && !make_folder(format(cx, "%.*s", (int)(slash - path), path)))
            return false;
    return make_folder(path);
}

bool read_file(const char *path, Text *contents) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    char chunk[CHUNK_BYTES];
    ssize_t got = 0;
    while ((got = read(file, chunk, sizeof chunk)) > 0)
        text_append(contents, chunk, (size_t)got);
    close(file);
    return got == 0;
}

/* A path that cannot be used is the user's fault; a disk that fills up is not. */
_Noreturn static void fail_to_write(Session *session, const char *path, int reason) {
    if (reason == ENOMEM || reason == ENOSPC || reason == EDQUOT || reason == EFBIG ||
        reason == EIO)
        session->status = STATUS_FAILED;
    fail(session->cx, "cannot write %s: %s", path, strerror(reason));
}

/* Such as /dev/null or a pipe, which a rename would destroy. */
static bool is_special(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && !S_ISREG(info.st_mode);
}

static void remove_temporary(void *path) {
    unlink(path);
}

/* A fresh name beside the file, or beside what it links to. */
static const char *add_temporary(Batch *batch, const char *path) {
    Context *cx = batch->session->cx;
    path = path_follow_links(cx, path);
    char *temporary =
        format(cx, "%s/.spgen-%ld-%d", path_folder(cx, path), (long)getpid(), batch->renames.count);
    session_hold_signals();
    session_defer(batch->session, remove_temporary, temporary);
    unlink(temporary);
    PUSH(cx, batch->renames, (Rename){temporary, path});
    return temporary;
}

/* As far as this user may. */
static void inherit_access(const char *temporary, const char *path) {
    struct stat old;
    if (stat(path, &old) != 0)
        return;
    if (chown(temporary, old.st_uid, old.st_gid) != 0 &&
        chown(temporary, (uid_t)-1, old.st_gid) != 0)
        old.st_mode &= ~(mode_t)S_IRWXG; /* those rights were another group's */
    (void)chmod(temporary, old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
}

/* `temporary` is NULL for a special file. */
static FILE *open_target(Session *session, const char *path, const char *temporary) {
    FILE *file = temporary ? fopen(temporary, "wx") : fopen(path, "w");
    if (!file)
        fail_to_write(session, path, errno);
    if (temporary)
        inherit_access(temporary, path);
    return file;
}

static void close_target(Session *session, const char *path, FILE *file, bool written) {
    int reason = written ? 0 : errno;
    if (fclose(file) != 0 && !reason)
        reason = errno;
    if (reason)
        fail_to_write(session, path, reason);
}

static bool already_holds(Context *cx, const char *path, const char *text) {
    struct stat info;
    Text old = {.cx = cx};
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
           (size_t)info.st_size == strlen(text) && read_file(path, &old) &&
           strcmp(text_string(&old), text) == 0;
}

void batch_write(Batch *batch, const char *path, const char *text) {
    Session *session = batch->session;
    if (already_holds(session->cx, path, text))
        return;
    FILE *file = open_target(session, path, is_special(path) ? NULL : add_temporary(batch, path));
    close_target(session, path, file, fputs(text, file) >= 0);
}

static bool copy_into(FILE *target, const char *from) {
    FILE *source = fopen(from, "r");
    if (!source)
        return false;
    char chunk[CHUNK_BYTES];
    size_t got = 0;
    do
        got = fread(chunk, 1, sizeof chunk, source);
    while (got && fwrite(chunk, 1, got, target) == got);
    bool copied = !got && !ferror(source);
    (void)fclose(source);
    return copied;
}

void batch_copy(Batch *batch, const char *path, const char *from) {
    const char *temporary = is_special(path) ? NULL : add_temporary(batch, path);
    if (temporary && link(from, temporary) == 0) {
        inherit_access(temporary, path);
        return;
    }
    FILE *file = open_target(batch->session, path, temporary);
    close_target(batch->session, path, file, copy_into(file, from));
}

void batch_commit(Batch *batch) {
    session_poll(batch->session);
    FOR_EACH (item, batch->renames)
        if (rename(item->temporary, item->path) != 0)
            fail_to_write(batch->session, item->path, errno);
    batch->renames.count = 0;
}

void write_text(Session *session, const char *path, const char *text) {
    if (path) {
        Batch batch = {.session = session};
        batch_write(&batch, path, text);
        batch_commit(&batch);
    } else if (fputs(text, stdout) < 0 || fflush(stdout) != 0) {
        fail_to_write(session, "the standard output", errno);
    }
}

void require_writable(Session *session, const char *path) {
    if (!path)
        return;
    if (is_folder(path))
        fail_to_write(session, path, EISDIR);
    const char *folder = path_folder(session->cx, path_follow_links(session->cx, path));
    if (!is_special(path) && access(path_join(session->cx, folder, "."), W_OK) != 0)
        fail_to_write(session, path, errno);
}
