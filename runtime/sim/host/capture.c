#include "host/capture.h"

#include "host/graph.h"

#include <stdlib.h>

#define FOR_EACH(stream)                                                                           \
    for (cudaStream_t stream = sim_legacy_stream(); stream; stream = stream->next)
#define INVALIDATE(graph, error, ...) ((graph)->invalidated = true, FAIL(error, __VA_ARGS__))

static cudaGraph_t active_capture(uint64_t serial) {
    FOR_EACH (stream)
        if (stream->capture && stream->capture->serial == serial)
            return stream->capture;
    return NULL;
}

cudaError_t sim_forbid_capturing(const char *call, cudaStream_t stream) {
    if (stream->capture)
        return INVALIDATE(stream->capture, cudaErrorStreamCaptureUnsupported,
                          "%s is not allowed during a stream capture", call);
    return cudaSuccess;
}

static bool forbids_unsafe_calls(cudaGraph_t capture) {
    return capture->mode == cudaStreamCaptureModeGlobal ||
           (capture->mode == cudaStreamCaptureModeThreadLocal &&
            pthread_equal(capture->thread, pthread_self()));
}

cudaError_t sim_forbid_in_capture(const char *call) {
    FOR_EACH (stream)
        if (stream->capture && forbids_unsafe_calls(stream->capture))
            return sim_forbid_capturing(call, stream);
    return cudaSuccess;
}

cudaError_t sim_forbid_in_any_capture(const char *call) {
    FOR_EACH (stream)
        TRY(sim_forbid_capturing(call, stream));
    return cudaSuccess;
}

cudaError_t sim_forbid_captured(const char *call, point place) {
    if (!place.capture)
        return cudaSuccess;
    cudaGraph_t capture = active_capture(place.capture);
    if (capture)
        capture->invalidated = true;
    return FAIL(cudaErrorCapturedEvent, "%s: the event was last recorded in a capture", call);
}

cudaError_t sim_find_stream(cudaStream_t *stream) {
    if (!*stream || *stream == cudaStreamLegacy)
        *stream = sim_legacy_stream();
    FOR_EACH (each)
        if (each == *stream && each->open)
            return cudaSuccess;
    return FAIL(cudaErrorInvalidResourceHandle, "%p is not a live stream", (void *)*stream);
}

/* A capture that using `stream` would touch through the legacy stream's implied waits. */
static cudaGraph_t implied_capture(cudaStream_t stream) {
    FOR_EACH (other)
        if (stream == sim_legacy_stream() && other->blocking && other->capture)
            return other->capture;
    return NULL;
}

cudaError_t sim_use_stream(cudaStream_t *stream) {
    TRY(sim_find_stream(stream));
    cudaGraph_t touched = implied_capture(*stream);
    if (touched)
        return INVALIDATE(touched, cudaErrorStreamCaptureImplicit,
                          "the legacy stream was used while a blocking stream is captured");
    if ((*stream)->capture && (*stream)->capture->invalidated)
        return FAIL(cudaErrorStreamCaptureInvalidated, "an earlier error invalidated the capture");
    return cudaSuccess;
}

static cudaError_t add_work(cudaStream_t stream, work *job) {
    TRY(sim_use_stream(&stream));
    if (stream->capture)
        return sim_graph_append(stream->capture, (node){stream->lane, job, .awaited = NO_NODE});
    TRY(sim_enqueue_implied_waits(stream));
    return sim_enqueue(stream, job);
}

cudaError_t sim_submit(cudaStream_t stream, work *job) {
    const cudaError_t error = add_work(stream, job);
    sim_work_release(job);
    return error;
}

cudaError_t sim_record(cudaStream_t stream, point *here) {
    TRY(sim_use_stream(&stream));
    cudaGraph_t capture = stream->capture;
    if (capture) {
        TRY(sim_graph_append(capture, (node){stream->lane, .awaited = NO_NODE}));
        *here = (point){.capture = capture->serial, .node = capture->node_count - 1};
    } else {
        TRY(sim_enqueue_implied_waits(stream));
        *here = (point){.queued = sim_tail(stream)};
    }
    return cudaSuccess;
}

/* A stream that waits for a captured point forks from that capture, or joins it. */
static cudaError_t await_captured(cudaStream_t stream, point awaited) {
    cudaGraph_t capture = active_capture(awaited.capture);
    if (!capture)
        return sim_forbid_captured("cudaStreamWaitEvent", awaited);
    if (stream == sim_legacy_stream())
        return INVALIDATE(capture, cudaErrorStreamCaptureImplicit,
                          "the legacy stream cannot join a capture");
    if (!stream->capture) {
        stream->capture = capture;
        stream->lane = capture->lane_count++;
    }
    if (stream->capture != capture)
        return INVALIDATE(stream->capture, cudaErrorStreamCaptureMerge,
                          "a captured stream waits for an event of another capture");
    return sim_graph_append(capture, (node){stream->lane, .awaited = awaited.node});
}

cudaError_t sim_await(cudaStream_t stream, point awaited) {
    TRY(sim_use_stream(&stream));
    if (awaited.capture)
        return await_captured(stream, awaited);
    if (!awaited.queued.stream)
        return cudaSuccess;
    if (stream->capture)
        return INVALIDATE(stream->capture, cudaErrorStreamCaptureIsolation,
                          "a captured stream waits for work outside its capture");
    return sim_enqueue_wait(stream, awaited.queued);
}

cudaError_t sim_capture_outside_event(cudaStream_t stream, work *event, point *place,
                                      bool records) {
    TRY(sim_use_stream(&stream));
    if (!stream->capture)
        return FAIL(cudaErrorIllegalState, "an external event needs a stream that is captured");
    return sim_graph_append(stream->capture, (node){stream->lane, event, NO_NODE, place, records});
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    static uint64_t serial;
    ENTER();
    TRY(sim_find_stream(&stream));
    if (stream == sim_legacy_stream())
        return FAIL(cudaErrorStreamCaptureUnsupported, "the legacy stream cannot be captured");
    if (stream->capture)
        return FAIL(cudaErrorIllegalState, "the stream is already being captured");
    cudaGraph_t graph = malloc(sizeof *graph);
    if (!graph)
        return OUT_OF_MEMORY();
    *graph = (struct CUgraph_st){.references = 1,
                                 .lane_count = 1,
                                 .serial = ++serial,
                                 .mode = mode,
                                 .thread = pthread_self()};
    stream->capture = graph;
    stream->lane = 0;
    return cudaSuccess;
}

static cudaError_t check_complete(cudaGraph_t capture) {
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        !pthread_equal(capture->thread, pthread_self()))
        return FAIL(cudaErrorStreamCaptureWrongThread, "a capture must end on its own thread");
    if (capture->invalidated)
        return FAIL(cudaErrorStreamCaptureInvalidated, "an earlier error invalidated the capture");
    return sim_graph_check_joined(capture);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    ENTER();
    *graph = NULL;
    TRY(sim_find_stream(&stream));
    cudaGraph_t capture = stream->capture;
    if (!capture)
        return FAIL(cudaErrorIllegalState, "the stream is not being captured");
    if (stream->lane != 0)
        return INVALIDATE(capture, cudaErrorStreamCaptureUnmatched,
                          "a capture must end on the stream where it began");
    FOR_EACH (each)
        if (each->capture == capture)
            each->capture = NULL;
    const cudaError_t error = check_complete(capture);
    if (error)
        sim_graph_release(capture);
    else
        *graph = capture;
    return error;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph, const void *nodes,
                                     const void *edges, size_t *node_count) {
    ENTER();
    TRY(sim_find_stream(&stream));
    if (graph || nodes || edges || node_count)
        return FAIL(cudaErrorInvalidValue, "the simulator tells only a capture's status and id");
    if (implied_capture(stream))
        return FAIL(cudaErrorStreamCaptureImplicit, "a blocking stream is being captured");
    *status = !stream->capture               ? cudaStreamCaptureStatusNone
              : stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                             : cudaStreamCaptureStatusActive;
    if (id && stream->capture)
        *id = stream->capture->serial;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return cudaStreamGetCaptureInfo(stream, status, NULL, NULL, NULL, NULL, NULL);
}
