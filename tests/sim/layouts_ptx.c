/* The layouts in the terms of the PTX ISA: lanes form groups of four. */
#include "layouts.h"

static int group(int lane) {
    return lane / 4;
}

static int place(int lane, int value) {
    return lane % 4 * 2 + value % 2;
}

cell layout_a(int lane, int value) {
    return (cell){group(lane) + value / 2 % 2 * 8, place(lane, value) + value / 4 * 8};
}

cell layout_b(int lane, int value) {
    return (cell){group(lane), place(lane, value) + value / 2 * 8};
}

cell layout_c(int lane, int value) {
    return (cell){group(lane) + value / 2 * 8, place(lane, value)};
}

cell layout_ldmatrix(int lane, int value) {
    return (cell){value / 2 * 8 + group(lane), place(lane, value)};
}

cell layout_ldmatrix_trans(int lane, int value) {
    return (cell){value / 2 * 8 + place(lane, value), group(lane)};
}
