#include "testing.h"
#include <spgen/split.h>

enum { RANKS = 4 };

static const struct {
    sp_split split;
    int64_t length, sizes[RANKS], padding[RANKS];
} cases[] = {
    {{.mode = SP_SPLIT_BALANCED}, 10, {3, 3, 2, 2}, {0}},
    {{.mode = SP_SPLIT_BALANCED}, 2, {1, 1, 0, 0}, {0}},
    {{.mode = SP_SPLIT_BALANCED, .multiple_of = 4}, 20, {8, 4, 4, 4}, {0}},
    {{.mode = SP_SPLIT_EVEN}, 12, {3, 3, 3, 3}, {0}},
    {{.mode = SP_SPLIT_CHUNK}, 10, {3, 3, 3, 1}, {0}},
    {{.mode = SP_SPLIT_CHUNK}, 5, {2, 2, 1, 0}, {0}},
    {{.mode = SP_SPLIT_PADDED}, 10, {3, 3, 3, 1}, {0, 0, 0, 2}},
    {{.mode = SP_SPLIT_PADDED, .pad_scale = 4}, 17, {8, 8, 1, 0}, {0, 0, 7, 8}},
    {{.mode = SP_SPLIT_PADDED}, 0, {0}, {0}},
};

TEST(each_mode_gives_its_spans) {
    for (int i = 0; i < COUNT(cases); i++) {
        int64_t offset = 0, padding = 0, total_padding;
        for (int rank = 0; rank < RANKS; rank++) {
            sp_span span;
            assert_ok(sp_split_span(cases[i].split, cases[i].length, RANKS, rank, &span));
            assert_int_equal(span.offset, offset);
            assert_int_equal(span.size, cases[i].sizes[rank]);
            assert_int_equal(span.padding, cases[i].padding[rank]);
            offset += span.size;
            padding += span.padding;
        }
        assert_ok(sp_split_padding(cases[i].split, cases[i].length, RANKS, &total_padding));
        assert_int_equal(total_padding, padding);
    }
}

TEST(impossible_splits_are_refused) {
    sp_span span;
    assert_fails(sp_split_span((sp_split){.dim = 2, .mode = SP_SPLIT_EVEN}, 10, 4, 0, &span),
                 SP_ERROR_ARGUMENT, "dim 2 has size 10, which 4 ranks");
    assert_fails(sp_split_span((sp_split){.multiple_of = 4}, 10, 2, 0, &span), SP_ERROR_ARGUMENT,
                 "not a multiple of 4");
    assert_fails(sp_split_span((sp_split){0}, 10, 0, 0, &span), SP_ERROR_ARGUMENT, "no rank 0");
    assert_fails(sp_split_span((sp_split){0}, -1, 2, 0, &span), SP_ERROR_ARGUMENT, "size -1");
    assert_fails(sp_split_span((sp_split){.pad_scale = INT64_MAX}, 1, 2, 0, &span),
                 SP_ERROR_ARGUMENT, "pad_scale");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mode_gives_its_spans),
        cmocka_unit_test(impossible_splits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
