/* It counts its own ticks and not the clock, so a process that was suspended is not bitten. */
#include "comm/watchdog.h"
#include "fail.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TICKS_PER_SECOND = 10, NANOSECONDS = 1000000000 };

struct sp_watchdog {
    void (*bite)(void *victim);
    void *victim;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t stop;
    double ticks_left;
    bool armed, bitten, stopping;
};

static bool tick(sp_watchdog *dog) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += NANOSECONDS / TICKS_PER_SECOND;
    end.tv_sec += end.tv_nsec / NANOSECONDS;
    end.tv_nsec %= NANOSECONDS;
    return pthread_cond_timedwait(&dog->stop, &dog->mutex, &end) == ETIMEDOUT;
}

static void *watch(void *data) {
    sp_watchdog *dog = data;
    pthread_mutex_lock(&dog->mutex);
    while (!dog->stopping && !dog->bitten)
        dog->bitten = tick(dog) && dog->armed && dog->ticks_left-- <= 0;
    pthread_mutex_unlock(&dog->mutex);
    if (dog->bitten)
        dog->bite(dog->victim);
    return NULL;
}

static void release(sp_watchdog *dog) {
    pthread_cond_destroy(&dog->stop);
    pthread_mutex_destroy(&dog->mutex);
    free(dog);
}

sp_status sp_watchdog_start(sp_watchdog **dog, void (*bite)(void *victim), void *victim) {
    sp_watchdog *made = malloc(sizeof *made);
    if (!made)
        return sp_fail_memory();
    *made = (sp_watchdog){.bite = bite, .victim = victim};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&made->stop, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&made->mutex, NULL);
    int error = pthread_create(&made->thread, NULL, watch, made);
    if (error) {
        release(made);
        return sp_fail(SP_ERROR_MEMORY, "cannot start a thread: %s", strerror(error));
    }
    *dog = made;
    return SP_OK;
}

void sp_watchdog_arm(sp_watchdog *dog, double seconds) {
    pthread_mutex_lock(&dog->mutex);
    dog->armed = true;
    dog->ticks_left = seconds * TICKS_PER_SECOND;
    pthread_mutex_unlock(&dog->mutex);
}

bool sp_watchdog_disarm(sp_watchdog *dog) {
    pthread_mutex_lock(&dog->mutex);
    dog->armed = false;
    bool bitten = dog->bitten;
    pthread_mutex_unlock(&dog->mutex);
    return bitten;
}

bool sp_watchdog_stop(sp_watchdog *dog) {
    if (!dog)
        return false;
    pthread_mutex_lock(&dog->mutex);
    dog->stopping = true;
    pthread_cond_signal(&dog->stop);
    pthread_mutex_unlock(&dog->mutex);
    pthread_join(dog->thread, NULL);
    bool bitten = dog->bitten;
    release(dog);
    return bitten;
}
