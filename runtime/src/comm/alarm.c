/* The alarms are listed for the process, because the communicator of one rank may be NULL. */
#include "comm/alarm.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/fail_cuda.h"

enum { EXACT_IN_F32 = 1 << 24 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sp_alarm *alarms;

sp_status sp_alarm_open(sp_alarm *alarm, const sp_program *program, const sp_comm *comm) {
    *alarm = (sp_alarm){.program = program, .comm = comm, .caller = pthread_self()};
    SP_TRY_CUDA(cudaMallocHost((void **)&alarm->bell, sizeof *alarm->bell));
    *alarm->bell = 0;
    pthread_mutex_lock(&lock);
    alarm->next = alarms;
    alarms = alarm;
    pthread_mutex_unlock(&lock);
    return SP_OK;
}

void sp_alarm_close(sp_alarm *alarm) {
    if (!alarm->bell)
        return;
    pthread_mutex_lock(&lock);
    sp_alarm **link = &alarms;
    while (*link != alarm)
        link = &(*link)->next;
    *link = alarm->next;
    pthread_mutex_unlock(&lock);
    (void)cudaFreeHost(alarm->bell);
    alarm->bell = NULL;
}

static void listen_to(sp_alarm *alarm) {
    uint64_t word = __atomic_exchange_n(alarm->bell, 0, __ATOMIC_ACQ_REL);
    alarm->heard = alarm->heard ? alarm->heard : word;
}

static sp_status explain(const sp_program *program, const sp_check *check, float value) {
    const char *name = program->signature.name;
    if (check->kind == SP_CHECK_DIGITS)
        return sp_fail(
            SP_ERROR_DIGITS,
            "%s: %s got values so far below its norm's bound, or below their neighbours, "
            "that f16 would lose their digits; the results of that call are NaN. For such "
            "data use --conv direct, or conv='direct' in Python",
            name, check->layer);
    if (check->kind == SP_CHECK_INDEX)
        return sp_fail(SP_ERROR_INDEX,
                       "%s: %s got the index %.9g, which is out of range for its %" PRId64
                       " entries; the results of that call are NaN",
                       name, check->layer, value, check->limit);
    return sp_fail(SP_ERROR_VALUE,
                   "%s: %s met %.9g as a whole number, but those are exact only below %" PRId64
                   " in size%s; the results of that call are NaN",
                   name, check->layer, value, check->limit,
                   check->limit < EXACT_IN_F32
                       ? " after a layer in 16 bits (give that layer 'dtype: i64')"
                       : "");
}

/* A call that has lost a rank may have gathered anything, and fails for that reason. */
static sp_status report(sp_alarm *alarm) {
    uint32_t number = (uint32_t)(alarm->heard >> 32) - 1;
    uint32_t bits = (uint32_t)alarm->heard;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    alarm->heard = 0;
    return number < (uint32_t)alarm->program->check_count
               ? explain(alarm->program, &alarm->program->checks[number], value)
               : SP_OK;
}

void sp_alarm_listen(sp_alarm *alarm, cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    alarm->stream = stream;
    alarm->caller = pthread_self();
    listen_to(alarm);
    pthread_mutex_unlock(&lock);
}

sp_status sp_alarm_report(sp_alarm *alarm) {
    pthread_mutex_lock(&lock);
    sp_status status = report(alarm);
    pthread_mutex_unlock(&lock);
    return status;
}

/* One error stands for all: models that ran later may only have been fed its NaN. */
sp_status sp_alarms_report(const sp_comm *comm, cudaStream_t stream) {
    sp_status status = SP_OK;
    pthread_mutex_lock(&lock);
    for (sp_alarm *alarm = alarms; alarm; alarm = alarm->next) {
        if (alarm->comm != comm ||
            (alarm->stream != stream && !pthread_equal(alarm->caller, pthread_self())))
            continue;
        listen_to(alarm);
        sp_status own = report(alarm);
        status = own == SP_OK ? status : own;
    }
    pthread_mutex_unlock(&lock);
    return status;
}
