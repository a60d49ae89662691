#include "kernel/counters.h"

#include "host/call.h"
#include "host/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROWS_ACROSS_BANKS = 8, SECTOR_BYTES = 32 };

sp_sim_counters *sim_counters;

static sp_sim_counters *table;
static int table_size;
static bool requested;

static bool is_new(const uintptr_t *addresses, int index, uintptr_t unit) {
    for (int i = 0; i < index; i++)
        if (addresses[i] / unit == addresses[index] / unit)
            return false;
    return addresses[index] != 0;
}

/* The 32 banks serve eight lanes of 16 bytes at once, unless different rows share banks. */
static int passes_of_quarter(const uintptr_t *addresses) {
    int rows[ROWS_ACROSS_BANKS] = {0}, passes = 1;
    for (int lane = 0; lane < ROWS_ACROSS_BANKS; lane++) {
        int *sharing = &rows[addresses[lane] / 16 % ROWS_ACROSS_BANKS];
        *sharing += is_new(addresses, lane, 16);
        passes = *sharing > passes ? *sharing : passes;
    }
    return passes;
}

int sim_bank_conflicts(const uintptr_t addresses[WARP_SIZE]) {
    int conflicts = 0;
    for (int lane = 0; lane < WARP_SIZE; lane += ROWS_ACROSS_BANKS)
        conflicts += passes_of_quarter(addresses + lane) - 1;
    return conflicts;
}

int sim_sectors(const uintptr_t addresses[WARP_SIZE]) {
    int sectors = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        sectors += is_new(addresses, lane, SECTOR_BYTES);
    return sectors;
}

static sp_sim_counters *counters_of(const char *kernel) {
    for (int i = 0; i < table_size; i++)
        if (strcmp(table[i].kernel, kernel) == 0)
            return &table[i];
    sp_sim_counters *larger = realloc(table, ((size_t)table_size + 1) * sizeof *table);
    if (!larger)
        return NULL;
    table = larger;
    table[table_size] = (sp_sim_counters){.kernel = strdup(kernel)}; /* its library may unload */
    return table[table_size].kernel ? &table[table_size++] : NULL;
}

bool sim_count_launch(const char *kernel) {
    const bool counting = requested || sim_settings()->counters_path;
    sim_counters = counting ? counters_of(kernel) : NULL;
    if (sim_counters)
        sim_counters->launches++;
    return sim_counters || !counting;
}

void sp_sim_count(bool on) {
    LOCK();
    requested = on;
    while (on && table_size)
        free((void *)table[--table_size].kernel);
}

const sp_sim_counters *sp_sim_counted(int *kernels) {
    LOCK();
    *kernels = table_size;
    return table;
}

/* A JSON object a line, each in one write, so that all ranks can append to one file. */
__attribute__((destructor)) static void save_counters(void) {
    const char *path = table_size ? sim_settings()->counters_path : NULL;
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    for (const sp_sim_counters *each = table; each < table + table_size; each++) {
        fprintf(file,
                "{\"process\": %ld, \"kernel\": \"%s\", \"launches\": %" PRId64
                ", \"ldmatrix_bytes\": %" PRId64 ", \"ldmatrix_conflicts\": %" PRId64
                ", \"copy_bytes\": %" PRId64 ", \"copy_sectors\": %" PRId64
                ", \"copy_conflicts\": %" PRId64 ", \"mma_flops\": %" PRId64
                ", \"wgmma_flops\": %" PRId64 ", \"wgmma_bytes\": %" PRId64
                ", \"bulk_bytes\": %" PRId64 "}\n",
                (long)getpid(), each->kernel, each->launches, each->ldmatrix_bytes,
                each->ldmatrix_conflicts, each->copy_bytes, each->copy_sectors,
                each->copy_conflicts, each->mma_flops, each->wgmma_flops, each->wgmma_bytes,
                each->bulk_bytes);
        fflush(file);
    }
    fclose(file);
}
