/* The part of NCCL that the simulator implements, with NCCL's names, values and layouts. */
#ifndef SPGEN_SIM_NCCL_H
#define SPGEN_SIM_NCCL_H

#include <cuda_runtime_api.h>
#include <limits.h>

#define NCCL_VERSION(major, minor, patch) (10000 * (major) + 100 * (minor) + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(2, 28, 0)

/* The symbols differ from NCCL's, so that both can live in one process. */
#ifndef SP_REAL_CUDA
#define ncclGetVersion sp_sim_ncclGetVersion
#define ncclGetErrorString sp_sim_ncclGetErrorString
#define ncclGetLastError sp_sim_ncclGetLastError
#define ncclGetUniqueId sp_sim_ncclGetUniqueId
#define ncclCommInitRank sp_sim_ncclCommInitRank
#define ncclCommInitRankConfig sp_sim_ncclCommInitRankConfig
#define ncclCommSplit sp_sim_ncclCommSplit
#define ncclCommCount sp_sim_ncclCommCount
#define ncclCommUserRank sp_sim_ncclCommUserRank
#define ncclCommCuDevice sp_sim_ncclCommCuDevice
#define ncclCommGetAsyncError sp_sim_ncclCommGetAsyncError
#define ncclCommFinalize sp_sim_ncclCommFinalize
#define ncclCommDestroy sp_sim_ncclCommDestroy
#define ncclCommAbort sp_sim_ncclCommAbort
#define ncclGroupStart sp_sim_ncclGroupStart
#define ncclGroupEnd sp_sim_ncclGroupEnd
#define ncclSend sp_sim_ncclSend
#define ncclRecv sp_sim_ncclRecv
#define ncclBroadcast sp_sim_ncclBroadcast
#define ncclReduce sp_sim_ncclReduce
#define ncclAllReduce sp_sim_ncclAllReduce
#define ncclReduceScatter sp_sim_ncclReduceScatter
#define ncclAllGather sp_sim_ncclAllGather
#define ncclAlltoAll sp_sim_ncclAlltoAll
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
    ncclInProgress
} ncclResult_t;

typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64,
    ncclBfloat16,
    ncclChar = ncclInt8,
    ncclInt = ncclInt32,
    ncclHalf = ncclFloat16,
    ncclFloat = ncclFloat32,
    ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum { ncclSum, ncclProd, ncclMax, ncclMin } ncclRedOp_t;

typedef struct ncclComm *ncclComm_t;

#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_API_MAGIC 0xcafebeef

typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

/* Of the settings, only `blocking` has an effect here. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    int splitShare, trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                    \
    {                                                                                              \
        sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN,        \
            INT_MIN, NULL, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN,    \
            INT_MIN                                                                                \
    }

ncclResult_t ncclGetVersion(int *version);
const char *ncclGetErrorString(ncclResult_t result);
const char *ncclGetLastError(ncclComm_t comm);

ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config);
ncclResult_t ncclCommCount(ncclComm_t comm, int *ranks);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
