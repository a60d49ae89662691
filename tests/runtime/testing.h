/* cmocka, and assertions on statuses. */
#ifndef SPGEN_TESTS_RUNTIME_TESTING_H
#define SPGEN_TESTS_RUNTIME_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <spgen/status.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77 };

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* cmocka does not declare that failing never returns, which analysers need to know. */
#define require(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg(__VA_ARGS__);                                                                 \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define assert_ok(call) require((call) == SP_OK, "%s", sp_last_error())
#define assert_cuda(call) require((call) == cudaSuccess, "%s failed", #call)
#define assert_error_has(text)                                                                     \
    require(strstr(sp_last_error(), text), "\"%s\" lacks \"%s\"", sp_last_error(), text)

#define assert_fails(call, status, text)                                                           \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_error_has(text);                                                                    \
    } while (0)

/* A number below `bound`, from a sequence that `seed` holds the place in. */
static inline int64_t draw(uint64_t *seed, int64_t bound) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int64_t)(*seed >> 33) % bound;
}

#endif
