#include "emit/tidy.h"

#include <ctype.h>
#include <string.h>

#include "base/list.h"
#include "base/text.h"

enum { LINE_WIDTH = 100, CONTINUATION = 4 };

typedef struct {
    const char *text; /* NULL once it is dropped */
    size_t indent;
} Line;

static bool is_name_char(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

/* As a variable: not as a member, nor within a longer name. */
static bool mentions(const char *code, const char *name) {
    size_t length = strlen(name);
    const char *comment = strstr(code, "/*");
    for (const char *at = strstr(code, name); at; at = strstr(at + 1, name))
        if ((at == code || (!is_name_char(at[-1]) && at[-1] != '.')) && !is_name_char(at[length]) &&
            (!comment || at < comment))
            return true;
    return false;
}

/* The name in "const int NAME = ...;", if computing it has no other effect. */
static const char *declared_name(Context *cx, const char *code) {
    const char *name = !strncmp(code, "const int ", 10)    ? code + 10
                       : !strncmp(code, "const bool ", 11) ? code + 11
                                                           : NULL;
    size_t length = name ? strcspn(name, " [") : 0;
    if (!name || name[length] != ' ' || strchr(name, ',') || !strchr(name, ';'))
        return NULL;
    return format(cx, "%.*s", (int)length, name);
}

/* Whether a later line of the same block uses the name, where no inner declaration hides it. */
static bool is_used(Context *cx, const Line *line, const Line *end, const char *name) {
    size_t hidden_from = SIZE_MAX;
    for (const Line *later = line + 1; later < end; later++) {
        if (!later->text || !later->text[0] || later->indent % 2)
            continue;
        if (later->indent < line->indent)
            return false;
        if (later->indent >= hidden_from)
            continue;
        bool mentioned = mentions(later->text, name);
        const char *declared = mentioned ? declared_name(cx, later->text) : NULL;
        hidden_from = declared && !strcmp(declared, name) ? later->indent : SIZE_MAX;
        if (mentioned && hidden_from == SIZE_MAX)
            return true;
    }
    return false;
}

const char *drop_unused_constants(Context *cx, const char *code) {
    LIST(Line) lines = {0};
    for (char *at = format(cx, "%s", code), *end; (end = strchr(at, '\n')); at = end + 1) {
        *end = '\0';
        PUSH(cx, lines, (Line){at + strspn(at, " "), strspn(at, " ")});
    }
    for (int i = lines.count - 1; i >= 0; i--) {
        const char *name = declared_name(cx, lines.items[i].text);
        if (name && !is_used(cx, &lines.items[i], lines.items + lines.count, name))
            lines.items[i].text = NULL;
    }
    Text out = {.cx = cx};
    FOR_EACH (line, lines)
        if (line->text) {
            text_add(&out, line->text - line->indent);
            text_add(&out, "\n");
        }
    return text_string(&out);
}

/* How well a line breaks at this space; lower is better, and -1 is not at all. */
static int break_rank(const char *space) {
    static const char *const after[] = {",", "=", "&&"};
    static const char *const before[] = {" ? ", " : ", " + ", " - ", " * "};
    for (int i = 0; i < COUNT_OF(after); i++)
        if (!strncmp(space - strlen(after[i]), after[i], strlen(after[i])) &&
            (i != 1 || space[-2] == ' '))
            return i == 1;
    for (int i = 0; i < COUNT_OF(before); i++)
        if (!strncmp(space, before[i], strlen(before[i])))
            return i < 4 ? 1 : 2;
    return -1;
}

/* Prefers shallow brackets, and then a long first line. 0 if there is no place. */
static size_t find_break(const char *line, size_t room) {
    size_t best = 0;
    size_t least = SIZE_MAX;
    int depth = LINE_WIDTH;
    bool quoted = false;
    for (size_t at = 0; at <= room; at++) {
        quoted ^= line[at] == '"';
        depth += quoted ? 0 : !!strchr("([{", line[at]) - !!strchr(")]}", line[at]);
        int rank = line[at] == ' ' && !quoted && at > 2 ? break_rank(line + at) : -1;
        size_t penalty = (size_t)(40 * depth + 15 * rank) + room - at;
        if (rank >= 0 && penalty <= least) {
            best = at;
            least = penalty;
        }
    }
    return best;
}

static size_t find_comment_break(const char *line, size_t room) {
    while (room > 0 && (line[room] != ' ' || !strncmp(line + room, " */", 3)))
        room--;
    return room;
}

static void wrap_line(Text *out, const char *line, size_t length) {
    size_t indent = strspn(line, " ");
    const char *end = line + length;
    line += indent;
    bool comment = !strncmp(line, "/* ", 3) || (!strncmp(line, "* ", 2) && indent % 2);
    bool item = !strncmp(line, "*   ", 4);
    const char *lead = !comment ? "" : *line == '/' ? " * " : item ? "*       " : "* ";
    size_t next_indent = comment ? indent : indent + CONTINUATION;
    text_printf(out, "%*s", (int)indent, "");
    while (*line != '#' && indent < LINE_WIDTH / 2 && indent + (size_t)(end - line) > LINE_WIDTH) {
        size_t at = (comment ? find_comment_break : find_break)(line, LINE_WIDTH - indent);
        if (!at)
            break;
        text_printf(out, "%.*s\n%*s%s", (int)at, line, (int)next_indent, "", lead);
        line += at + 1;
        indent = next_indent + strlen(lead);
    }
    text_append(out, line, (size_t)(end - line));
    text_add(out, "\n");
}

const char *wrap_lines(Context *cx, const char *code) {
    Text out = {.cx = cx};
    while (*code) {
        size_t length = strcspn(code, "\n");
        wrap_line(&out, code, length);
        code += length + (code[length] == '\n');
    }
    return text_string(&out);
}
