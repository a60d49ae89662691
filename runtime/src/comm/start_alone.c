/* In a build without MPI, a job has one rank. */
#include "comm/backend.h"

sp_status sp_comm_create(sp_comm **comm, const sp_comm_options *options) {
    return sp_comm_new(comm, 0, 1, options);
}
