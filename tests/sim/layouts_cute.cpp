// The layouts as CUTLASS's CuTe has them, evaluated on the host.
#include "layouts.h"

#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace {

using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
using HalfMma = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
static_assert(std::is_same_v<Mma::ALayout, HalfMma::ALayout> &&
              std::is_same_v<Mma::BLayout, HalfMma::BLayout> &&
              std::is_same_v<Mma::CLayout, HalfMma::CLayout>);

// An MMA layout gives a column-major index.
template <class Layout> cell operand_cell(int lane, int value, int rows) {
    const int index = Layout{}(lane, value);
    return {index % rows, index / rows};
}

// A copy's layouts number the bits that it moves, for each side.
template <class Instruction> cell source_cell(int lane, int value) {
    using Traits = cute::Copy_Traits<Instruction>;
    const int bit = typename Traits::DstLayout{}(lane, 16 * value);
    for (int row = 0; row < 32; row++)
        for (int column = 0; column < 8; column++)
            if (typename Traits::SrcLayout{}(row, 16 * column) == bit)
                return {row, column};
    return {-1, -1};
}

} // namespace

cell layout_a(int lane, int value) {
    return operand_cell<Mma::ALayout>(lane, value, 16);
}

cell layout_b(int lane, int value) {
    return operand_cell<Mma::BLayout>(lane, value, 8);
}

cell layout_c(int lane, int value) {
    return operand_cell<Mma::CLayout>(lane, value, 16);
}

cell layout_ldmatrix(int lane, int value) {
    return source_cell<cute::SM75_U32x4_LDSM_N>(lane, value);
}

cell layout_ldmatrix_trans(int lane, int value) {
    return source_cell<cute::SM75_U16x8_LDSM_T>(lane, value);
}
