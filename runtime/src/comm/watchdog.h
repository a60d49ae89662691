/* A thread that ends a call which has blocked for too long. */
#ifndef SPGEN_RUNTIME_WATCHDOG_H
#define SPGEN_RUNTIME_WATCHDOG_H

#include <spgen/status.h>
#include <stdbool.h>

typedef struct sp_watchdog sp_watchdog;

/* `bite` runs at most once, on the watchdog's thread. */
sp_status sp_watchdog_start(sp_watchdog **dog, void (*bite)(void *victim), void *victim);

/* These go round the call, and make no system call. Disarming says whether the bite has begun. */
void sp_watchdog_arm(sp_watchdog *dog, double seconds);
bool sp_watchdog_disarm(sp_watchdog *dog);

/* Waits for a bite to end, and says whether there was one. NULL does nothing. */
bool sp_watchdog_stop(sp_watchdog *dog);

#endif
