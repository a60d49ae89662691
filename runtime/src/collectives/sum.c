#include "collectives/sum.h"
#include "device/launch.h"

static bool is_wide(const void *data, int64_t first, int64_t columns) {
    return (uintptr_t)data % SP_SCRATCH_ALIGNMENT == 0 && (first | columns) % SP_SUM_LANES == 0;
}

/* Each position of the dim is `inner` columns. */
static sp_status launch_sums(sp_sum_args args, int64_t inner, const sp_addend *addends, int count,
                             cudaStream_t stream) {
    for (int done = 0; !args.finishes; done += args.count) {
        args.count = (int)sp_min(count - done, SP_TERMS_PER_LAUNCH);
        args.resumes = done > 0;
        args.finishes = done + args.count == count;
        args.wide = is_wide(args.to, 0, args.columns);
        for (int i = 0; i < args.count; i++) {
            sp_addend addend = addends[done + i];
            args.terms[i] = (sp_term){addend.data, addend.first * inner, addend.size * inner};
            args.wide &= is_wide(addend.data, args.terms[i].first, args.terms[i].columns);
        }
        int64_t items = args.rows * args.columns / (args.wide ? SP_SUM_LANES : 1);
        SP_TRY(sp_launch(sp_sum_kernel(), sp_blocks_for(items), &args, stream));
    }
    return SP_OK;
}

static sp_status sum_dense(const sp_view *to, int dim, const sp_addend *addends, int count,
                           float scale, cudaStream_t stream) {
    char *carry;
    size_t carried = count > SP_TERMS_PER_LAUNCH ? (size_t)sp_view_elements(to) : 0;
    SP_TRY(sp_scratch_acquire(&carry, carried * sizeof(float), stream));
    int64_t inner = sp_shape_elements(to->dims - dim - 1, to->shape + dim + 1);
    sp_sum_args args = {.to = to->data,
                        .carry = (float *)carry,
                        .rows = sp_shape_elements(dim, to->shape),
                        .columns = to->shape[dim] * inner,
                        .dtype = to->dtype,
                        .scale = scale};
    return sp_scratch_release(carry, launch_sums(args, inner, addends, count, stream), stream);
}

sp_status sp_sum(const sp_view *to, int dim, const sp_addend *addends, int count, float scale,
                 cudaStream_t stream) {
    if (sp_view_elements(to) == 0)
        return SP_OK;
    if (sp_view_is_dense(to))
        return sum_dense(to, dim, addends, count, scale, stream);
    char *scratch;
    SP_TRY(sp_scratch_acquire(&scratch, sp_view_bytes(to), stream));
    sp_view dense = sp_view_packed(to, scratch);
    sp_status status = sum_dense(&dense, dim, addends, count, scale, stream);
    if (status == SP_OK)
        status = sp_view_copy(&dense, to, stream);
    return sp_scratch_release(scratch, status, stream);
}
