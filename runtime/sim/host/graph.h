/* A graph is what its streams were given, in order. Each stream is a lane; the origin is lane 0. */
#ifndef SIM_GRAPH_H
#define SIM_GRAPH_H

#include "host/capture.h"

#include <pthread.h>

enum { NO_NODE = -1 };

typedef struct {
    int lane;
    work *job;   /* or NULL */
    int awaited; /* an earlier node, or NO_NODE */

    /* Or it waits for an event outside the graph, or records it. `job` then only holds the event.
     */
    point *outside;
    bool records;
} node;

struct CUgraph_st {
    int references;
    node *nodes;
    int node_count, node_capacity, lane_count;

    /* While it is captured. */
    uint64_t serial;
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
};

/* The node's work gains a reference. */
cudaError_t sim_graph_append(cudaGraph_t graph, node fresh);

/* Fails unless the origin waits for every other lane's last node. */
cudaError_t sim_graph_check_joined(cudaGraph_t graph);
void sim_graph_release(cudaGraph_t graph);

#endif
