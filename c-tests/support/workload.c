#include "workload.h"

static ggml_backend_t first, peer, foreign, integrated;
static tensor *host_weight, *peer_weight;

void workload_setup(void) {
    first = DISCRETE(.offloads = true, .optimizes = true);
    peer = DISCRETE();
    foreign = DEVICE(.registry = "OTHER", .no_events = true);
    integrated = DEVICE(.reads_pinned = true);
    host_weight = weight(rig.cpu, 3);
    peer_weight = weight(peer, 2);
}

struct job workload_job(int64_t n) {
    next_graph();
    tensor *x = input("x", n);
    tensor *y = on(rig.cpu, times(2, x));
    y = ggml_mul(rig.ctx, y, host_weight);
    y = on(foreign, times(0.5f, y));
    y = on(rig.cpu, plus(y, x));
    y = on(integrated, plus(y, x));
    // The graph ends on queues that the host need not wait for, so that it uses the ring.
    y = on(first, plus(y, ggml_view_1d(rig.ctx, x, n, 0)));
    y = ggml_mul(rig.ctx, y, peer_weight);
    return job_of(x, on(peer, plus(y, x)), 13);
}
