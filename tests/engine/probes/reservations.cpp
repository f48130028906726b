// Logs, for each reservation, every backend's compute buffer, and the graph's live peak.
#include "probe.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <vector>

extern "C" bool ggml_op_can_inplace(ggml_op op);

namespace {

constexpr size_t ALIGNMENT = 32;

const ggml_tensor *root_of(const ggml_tensor *tensor) { return tensor->view_src ? tensor->view_src : tensor; }

int64_t footprint(const ggml_tensor *tensor) { return GGML_PAD(ggml_nbytes(tensor), ALIGNMENT); }

// The first and last node that need a tensor's memory.
struct Span {
    int first, last;
};
using Spans = std::unordered_map<const ggml_tensor *, Span>;

// Covers the roots that have no memory yet. Leaves and inputs live from the start, and outputs past the end.
Spans spans_of(ggml_cgraph *graph) {
    const int end = ggml_graph_n_nodes(graph);
    Spans spans;
    const auto use = [&](const ggml_tensor *tensor, int step) {
        const ggml_tensor *root = root_of(tensor);
        if (root->data || root->buffer) {
            return;
        }
        const bool given = root->op == GGML_OP_NONE || root->flags & GGML_TENSOR_FLAG_INPUT;
        const bool kept = tensor->flags & GGML_TENSOR_FLAG_OUTPUT || root->flags & GGML_TENSOR_FLAG_OUTPUT;
        Span &span = spans.insert({root, {given ? 0 : step, step}}).first->second;
        span.last = kept ? end : std::max(span.last, step);
    };
    for (int step = 0; step < end; step++) {
        const ggml_tensor *node = ggml_graph_node(graph, step);
        use(node, step);
        for (const ggml_tensor *source : node->src) {
            if (source) {
                use(source, step);
            }
        }
    }
    return spans;
}

// Whether the node could overwrite a source that dies at this step.
bool fits_in_place(const ggml_tensor *node, int step, const Spans &spans) {
    const auto is_reusable = [&](const ggml_tensor *source) {
        const auto span = source ? spans.find(root_of(source)) : spans.end();
        return span != spans.end() && span->second.last == step && source->type == node->type &&
               ggml_are_same_shape(source, node) && ggml_are_same_stride(source, node);
    };
    return spans.count(node) && ggml_op_can_inplace(node->op) &&
           std::any_of(std::begin(node->src), std::end(node->src), is_reusable);
}

// The most bytes alive at once in node order, were all of them in one buffer: no packing can use fewer.
int64_t live_peak(ggml_cgraph *graph) {
    const Spans spans = spans_of(graph);
    std::vector<int64_t> alive(ggml_graph_n_nodes(graph) + 2);
    for (const auto &[root, span] : spans) {
        alive[span.first] += footprint(root);
        alive[span.last + 1] -= footprint(root);
    }
    std::partial_sum(alive.begin(), alive.end(), alive.begin());

    int64_t peak = 0;
    for (int step = 0; step < ggml_graph_n_nodes(graph); step++) {
        const ggml_tensor *node = ggml_graph_node(graph, step);
        peak = std::max(peak, alive[step] - (fits_in_place(node, step, spans) ? footprint(node) : 0));
    }
    return peak;
}

size_t buffer_size(ggml_backend_sched_t sched, int backend) {
    return ggml_backend_sched_get_buffer_size(sched, ggml_backend_sched_get_backend(sched, backend));
}

} // namespace

bool ggml_backend_sched_reserve(ggml_backend_sched_t sched, ggml_cgraph *graph) {
    // Reserving may point the graph at copies of its tensors, so the peak is taken first.
    const long long peak = live_peak(graph);
    const size_t before = buffer_size(sched, 0);
    const bool reserved = WRAPPED(ggml_backend_sched_reserve, sched, graph);
    fprintf(probe_log(), "{\"nodes\": %d, \"live_peak\": %lld, \"grew\": %s, \"buffers\": [", ggml_graph_n_nodes(graph),
            peak, buffer_size(sched, 0) > before ? "true" : "false");
    for (int backend = 0; backend < ggml_backend_sched_get_n_backends(sched); backend++) {
        fprintf(probe_log(), "%s%zu", backend ? ", " : "", buffer_size(sched, backend));
    }
    fputs("]}\n", probe_log());
    return reserved;
}
