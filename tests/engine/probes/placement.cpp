// Logs, for each graph that is allocated, its number of splits and the backend of each node.
#include "probe.h"

bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    if (!WRAPPED(ggml_backend_sched_alloc_graph, sched, graph)) {
        return false;
    }
    fprintf(probe_log(), "{\"splits\": %d, \"nodes\": [", ggml_backend_sched_get_n_splits(sched));
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        ggml_tensor *node = ggml_graph_node(graph, i);
        ggml_backend_t backend = ggml_backend_sched_get_tensor_backend(sched, node);
        fprintf(probe_log(), "%s[\"%s\", \"%s\"]", i ? ", " : "", ggml_op_desc(node),
                backend ? ggml_backend_name(backend) : "none");
    }
    fputs("]}\n", probe_log());
    return true;
}
