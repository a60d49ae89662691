/* The model's name, which becomes a type, a prefix of symbols and a file's stem. */
#include <ctype.h>
#include <string.h>

#include "spec/limits.h"
#include "spec/settings.h"

/* The keywords of C and C++, and short names that the headers of CUDA and libc take. */
static const char reserved[] =
    " alignas alignof and asm auto bool break case catch char class compl concept const consteval"
    " constexpr constinit continue decltype default delete do double else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not"
    " nullptr operator or private protected public register requires restrict return short signed"
    " sizeof static struct switch template this throw true try typedef typeid typename typeof"
    " union unsigned using virtual void volatile while xor"
    " abs ceil clock cos dim3 div erf exit exp floor free gamma half index linux log main max min"
    " norm pow rand random remove rename round select signal sin sqrt std system tan tanh time"
    " unix sp spgen ";

static bool is_reserved(Context *cx, const char *name) {
    return strstr(reserved, format(cx, " %s ", name)) != NULL;
}

static const char *to_identifier(Context *cx, const char *text, size_t length) {
    enum { LONGEST = MAX_NAME_BYTES - sizeof "model_" };
    char *name = format(cx, "%.*s", length < LONGEST ? (int)length : LONGEST, text);
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at))
            *at = '_';
    if (!isalpha((unsigned char)*name))
        return format(cx, "model%s%s", *name && *name != '_' ? "_" : "", name);
    return is_reserved(cx, name) ? format(cx, "%s_model", name) : name;
}

static const char *from_path(Context *cx, const char *path) {
    const char *base = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *dot = strrchr(base, '.');
    return to_identifier(cx, base, dot ? (size_t)(dot - base) : strlen(base));
}

const char *read_name(const Keys *spec, const char *option, const char *path) {
    Context *cx = spec->scope.cx;
    const char *name = option ? option : key_text(spec, "name", NULL);
    if (!name)
        return from_path(cx, path);
    bool valid = isalpha((unsigned char)*name) && syntax_is_name(name) &&
                 strlen(name) <= MAX_NAME_BYTES && !is_reserved(cx, name);
    if (!valid)
        fail_at(cx, option ? (Location){0} : key_tree(spec, "name")->at, NULL,
                "the name '%.120s' must be a C identifier of at most %d characters that starts "
                "with a letter, and that C does not use itself; try '%s'",
                name, MAX_NAME_BYTES, to_identifier(cx, name, strlen(name)));
    return name;
}
