/* From generated text to a shared object. Its calls into the runtime are left open, and the runner
 * that loads it supplies them. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/config.h"
#include "cli/files.h"
#include "cli/process.h"
#include "cli/target.h"

static StringList sim_command(Session *session) {
    StringList words = find_command(session, "SPGEN_CC", SPGEN_DEFAULT_CC, "the C compiler");
    add_split_words(session->cx, &words, SPGEN_SIM_FLAGS " -pipe -fPIC -shared");
    add_split_words(session->cx, &words, getenv("SPGEN_CFLAGS"));
    return words;
}

static const char *usual_nvcc(Context *cx) {
    const char *home = getenv("CUDA_HOME");
    const char *path = path_join(cx, home && *home ? home : "/usr/local/cuda", "bin/nvcc");
    return find_program(cx, "nvcc") || !find_program(cx, path) ? "nvcc" : path;
}

/* The runner launches the kernels, so the two must share one copy of the CUDA runtime. */
static StringList gpu_command(Session *session, const Target *target) {
    Context *cx = session->cx;
    StringList words = find_command(session, "SPGEN_NVCC", usual_nvcc(cx), "the CUDA compiler");
    add_words(cx, &words, format(cx, "-arch=sm_%d", target->arch), "-lineinfo", "-cudart=shared",
              "-Xcompiler=-fPIC", "-shared", NULL);
    add_split_words(cx, &words, getenv("SPGEN_NVCCFLAGS"));
    return words;
}

static void digest_headers(Context *cx, Digest *digest, const char *top) {
    StringList paths = {0};
    PUSH(cx, paths, top);
    for (int i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        Text contents = {.cx = cx};
        if (read_file(path, &contents))
            digest_add(digest, text_string(&contents));
        StringList names = list_folder(cx, path);
        FOR_EACH (name, names)
            PUSH(cx, paths, path_join(cx, path, *name));
    }
}

/* Machines may share a home folder, and -march=native means something else on each. */
static void digest_processor(Context *cx, Digest *digest) {
    Text info = {.cx = cx};
    read_file("/proc/cpuinfo", &info);
    const char *line = strstr(text_string(&info), "\nflags");
    line = line ? line : strstr(text_string(&info), "\nFeatures");
    if (line)
        digest_add(digest, format(cx, "%.*s", (int)strcspn(line + 1, "\n"), line + 1));
}

static Digest digest_build(Context *cx, const StringList *command, const StringList *headers,
                           Sources sources) {
    Digest digest = digest_start();
    struct stat compiler;
    if (stat(command->items[0], &compiler) == 0)
        digest_add(&digest, format(cx, "%lld %lld", (long long)compiler.st_size,
                                   (long long)compiler.st_mtime));
    FOR_EACH (word, *command)
        digest_add(&digest, *word);
    FOR_EACH (folder, *headers)
        digest_headers(cx, &digest, *folder);
    digest_processor(cx, &digest);
    digest_add(&digest, sources.header);
    digest_add(&digest, sources.source);
    return digest;
}

static const char *write_sources(Cache *cache, const char *name, Sources sources) {
    Context *cx = cache->session->cx;
    const char *folder = cache_scratch_path(cache, "source");
    const char *source = format(cx, "%s/%s.cu", folder, name);
    if (!make_folders(cx, folder))
        session_fail(cache->session, "cannot make the folder %s", folder);
    write_text(cache->session, format(cx, "%s/%s.h", folder, name), sources.header);
    write_text(cache->session, source, sources.source);
    return source;
}

const char *target_compile(const Target *target, Cache *cache, const char *name, Sources sources) {
    Session *session = cache->session;
    Context *cx = session->cx;
    const char *sim_headers = path_join(cx, target->include_folder, "spgen-sim");
    const char *library = cache_scratch_path(cache, "model.so");
    Process compiler = {.activity = format(cx, "compiling %s", name)};
    compiler.words = target->arch ? gpu_command(session, target) : sim_command(session);
    StringList headers = {0};
    add_words(cx, &headers, path_join(cx, target->include_folder, "spgen"), sim_headers, NULL);
    Digest key = digest_build(cx, &compiler.words, &headers, sources);
    if (cache_fetch(cache, key, library))
        return library;

    if (!target->arch)
        add_words(cx, &compiler.words, "-I", sim_headers, "-x", "c", NULL);
    add_words(cx, &compiler.words, "-I", target->include_folder, "-o", library,
              write_sources(cache, name, sources), NULL);
    const char *ending = process_run(session, &compiler);
    if (ending)
        session_fail(session, "cannot compile %s.cu: %s %s", name, compiler.words.items[0], ending);
    cache_store(cache, key, library);
    return library;
}
