/* Where an authority other than the simulator says that fragments lie. `value` counts a lane's
 * elements through its registers, low half first. */
#ifndef LAYOUTS_H
#define LAYOUTS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int row, column;
} cell;

/* Of mma.m16n8k16: A is m by k, B is n by k, and C is m by n. */
cell layout_a(int lane, int value);
cell layout_b(int lane, int value);
cell layout_c(int lane, int value);

/* Of ldmatrix.x4: the row is the lane that gave its address. */
cell layout_ldmatrix(int lane, int value);
cell layout_ldmatrix_trans(int lane, int value);

#ifdef __cplusplus
}
#endif

#endif
