#include "planning.h"
#include "render/render.h"

typedef struct {
    const char *template, *output;
} Expansion;

static void expand(Context *cx, void *data) {
    Expansion *expansion = data;
    Bindings bindings = {.cx = cx};
    bind_number(&bindings, "n", 1);
    bind_number(&bindings, "n", 3);
    bind_text(&bindings, "word", "tile");
    bind_text(&bindings, "lines", "a;\n\nb;\n");
    bind_text(&bindings, "nothing", "");
    expansion->output = template_expand((Template){"test.in", expansion->template}, &bindings);
    assert_int_equal(bindings.list.count, 5);
}

static void assert_expands(Context *cx, const char *template, const char *output) {
    Expansion expansion = {template, NULL};
    if (!context_try(cx, expand, &expansion))
        fail_msg("%s", context_error(cx));
    assert_string_equal(expansion.output, output);
}

static void assert_complains(Context *cx, const char *template, const char *message) {
    assert_fails(cx, expand, &(Expansion){template, NULL}, message);
}

static void test_expressions_are_those_of_c(void **state) {
    assert_expands(*state,
                   "${word}${n} $n ${1 + n * 2} ${(1 + n) * 2} ${20 - n - 2} ${17 / n % 4}\n",
                   "tile3 $n 7 8 15 1\n");
    assert_expands(*state, "${n < 3}${n <= 3}${n > 3}${n >= 3}${n == 3}${n != 3}", "010110\n");
    assert_expands(*state, "${!nothing}${!word}${word && n}${0 || nothing}${1 || 0 && 0}",
                   "10101\n");
}

static void test_inserted_lines_are_indented(void **state) {
    assert_expands(*state, "{\n    ${lines}\n}\n", "{\n    a;\n\n    b;\n}\n");
    assert_expands(*state, "a\n    ${nothing}\n\nb ${nothing}\n", "a\n\nb \n");
}

static void test_one_branch_is_taken(void **state) {
    assert_expands(*state,
                   "% if n == 1\none\n% elif n > 2\nmany\n% elif n\nsome\n% else\nno\n% end\n",
                   "many\n");
    assert_expands(*state, "% if nothing\n% if absent / 0\n${absent}\n% end\n% else\nno\n% end\n",
                   "no\n");
}

static void test_loops_nest_and_scope_their_names(void **state) {
    assert_expands(*state,
                   "%% A triangle.\n% for i in 1 .. n\n% set n = 10 * i\n% for j in 0 .. i\n"
                   "${n + j}\n% end\n% end\n% for i in n .. 0\nnever\n% end\n${n}\n",
                   "10\n20\n21\n3\n");
}

static void test_errors_name_the_line(void **state) {
    assert_complains(*state, "a\n${wor}\n", "test.in:2: unknown name 'wor'");
    assert_complains(*state, "% assert n == 3\n\n% assert n < 3\n", "test.in:3: the assertion");
    assert_complains(*state, "${n / 0}\n", "test.in:1: '/' cannot take");
    assert_complains(*state, "${word + 1}\n", "test.in:1: '+' cannot take");
    assert_complains(*state, "${n\n", "test.in:1: expected '}'");
    assert_complains(*state, "% if n\na\n", "test.in:3: expected '%'");
    assert_complains(*state, "a\n% end\n",
                     "test.in:2: this directive is unknown, or closes nothing");
    assert_complains(*state, "% iffy\n", "test.in:1: this directive is unknown");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SPEC_TEST(test_expressions_are_those_of_c),
        SPEC_TEST(test_inserted_lines_are_indented),
        SPEC_TEST(test_one_branch_is_taken),
        SPEC_TEST(test_loops_nest_and_scope_their_names),
        SPEC_TEST(test_errors_name_the_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
