#include "testing.h"
#include <spgen/tracker.h>

#include <stdio.h>

typedef struct {
    int count;
    char latest[128];
} Warnings;

static void record(void *user, const char *message) {
    Warnings *warnings = user;
    warnings->count++;
    snprintf(warnings->latest, sizeof warnings->latest, "%s", message);
}

TEST(warns_of_a_double_shard_and_of_a_stray_gather) {
    Warnings warnings = {0};
    sp_tracker *tracker;
    assert_ok(sp_tracker_create(&tracker, record, &warnings));
    assert_ok(sp_tracker_shard(tracker, "x"));
    assert_ok(sp_tracker_gather(tracker, "x"));
    assert_ok(sp_tracker_shard(tracker, "x"));
    assert_int_equal(warnings.count, 0);
    assert_ok(sp_tracker_shard(tracker, "x"));
    assert_string_equal(warnings.latest, "'x' is sharded twice");
    assert_ok(sp_tracker_gather(tracker, "y"));
    assert_string_equal(warnings.latest, "'y' is gathered without being sharded");
    assert_int_equal(warnings.count, 2);
    sp_tracker_destroy(tracker);
}

TEST(validation_names_whatever_was_never_gathered) {
    sp_tracker *tracker;
    assert_ok(sp_tracker_create(&tracker, NULL, NULL));
    assert_ok(sp_tracker_shard(tracker, "hidden"));
    assert_ok(sp_tracker_shard(tracker, "mask"));
    assert_ok(sp_tracker_shard(tracker, "rope"));
    assert_ok(sp_tracker_gather(tracker, "mask"));
    assert_fails(sp_tracker_validate(tracker), SP_ERROR_MISMATCH, ": 'hidden', 'rope'");
    sp_tracker_reset(tracker);
    assert_ok(sp_tracker_validate(tracker));
    sp_tracker_destroy(tracker);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warns_of_a_double_shard_and_of_a_stray_gather),
        cmocka_unit_test(validation_names_whatever_was_never_gathered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
