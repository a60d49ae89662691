#include "planning.h"
#include "render/render.h"

typedef struct {
    const char *template, *output;
} Expansion;

static void expand(Context *cx, void *data) {
    Expansion *expansion = data;
    Constants constants = {0};
    Bindings bindings = {.cx = cx, .constants = &constants};
    bind_number(&bindings, "n", 1);
    bind_number(&bindings, "n", 3);
    bind_text(&bindings, "word", "tile");
    bind_text(&bindings, "lines", "a;\n\nb;\n");
    bind_text(&bindings, "nothing", "");
    Items items = {0};
    bind_text(add_item(cx, &items), "word", "first");
    bind_text(add_item(cx, &items), "word", "second");
    bind_items(&bindings, "items", items);
    bind_items(&bindings, "none", (Items){0});
    expansion->output = template_expand((Template){"test.in", expansion->template}, &bindings);
    assert_int_equal(bindings.list.count, 7);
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

static void test_each_item_brings_its_names(void **state) {
    assert_expands(*state,
                   "% each items\n${word} of ${items}\n% end\n% each none\nno\n% end\n${word}\n",
                   "first of 2\nsecond of 2\ntile\n");
    assert_complains(*state, "% each n\n% end\n", "test.in:1: this is not a list");
}

static void test_a_part_appears_where_it_is_put(void **state) {
    assert_expands(*state,
                   "{\n    % put two\n}\n${n}\n% part two\n% set n = 2\na${n};\n\nb;\n% end\n",
                   "{\n    a2;\n\n    b;\n}\n3\n");
    assert_complains(*state, "% put three\n", "test.in:1: there is no part 'three'");
}

static void test_a_constant_has_one_value(void **state) {
    assert_expands(*state, "% const N = n + 1\n% const N = 4\n${N}\n", "4\n");
    assert_complains(*state, "% const N = 1\n% const N = 2\n", "internal error");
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
        SPEC_TEST(test_each_item_brings_its_names),
        SPEC_TEST(test_a_part_appears_where_it_is_put),
        SPEC_TEST(test_a_constant_has_one_value),
        SPEC_TEST(test_errors_name_the_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
