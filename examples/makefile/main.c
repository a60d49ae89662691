/* Blurs one bright pixel, on one rank, with a weight that comes from memory and not from a file. */
#include <stdio.h>
#include <stdlib.h>

#include "blur.h"

enum { HEIGHT = 5, WIDTH = 7 };

static void require(bool condition, const char *complaint) {
    if (condition)
        return;
    (void)fprintf(stderr, "blur: %s\n", complaint);
    exit(EXIT_FAILURE);
}

static void check(sp_status status) {
    require(status == SP_OK, sp_last_error());
}

static void check_cuda(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

static blur *create_model(void) {
    static const float taps[3][3] = {{1, 2, 1}, {2, 4, 2}, {1, 2, 1}};
    sp_tensor_file *weights = NULL;
    blur *model = NULL;
    check(sp_tensor_file_create(&weights));
    check(sp_tensor_file_add(weights, &(sp_tensor){"filter.weight", SP_F32, 2, {3, 3}, taps}));
    check(blur_create(&model, NULL, weights));
    sp_tensor_file_close(weights);
    return model;
}

int main(void) {
    float pixels[HEIGHT][WIDTH] = {[2][3] = 1};
    void *image = NULL, *blurred = NULL;
    blur *model = create_model();
    check_cuda(cudaMalloc(&image, sizeof pixels));
    check_cuda(cudaMalloc(&blurred, sizeof pixels));

    check_cuda(cudaMemcpy(image, pixels, sizeof pixels, cudaMemcpyHostToDevice));
    check(blur_forward(model, image, blurred, NULL));
    check_cuda(cudaMemcpy(pixels, blurred, sizeof pixels, cudaMemcpyDeviceToHost));
    for (int row = 0; row < HEIGHT; row++)
        for (int column = 0; column < WIDTH; column++)
            printf("%g%c", (double)pixels[row][column], column + 1 < WIDTH ? ' ' : '\n');

    blur_destroy(model);
    check_cuda(cudaFree(image));
    check_cuda(cudaFree(blurred));
    return 0;
}
