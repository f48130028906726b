// Times planning one synthetic graph, and prints a JSON line: scaling chain|transformer|wide|splits NODES
#include "rig.h"
#include "stopwatch.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <string>

namespace {

constexpr int64_t WIDTH = 64, HEADS = 4, TOKENS = 32;
// A builder finishes the block that it is in, so it may pass the number of nodes asked for.
constexpr int SLACK = 64;

struct Weights {
    ggml_tensor *gain, *matrix;
};

class Graph {
  public:
    Graph(Weights weights, int nodes, int64_t tokens)
        : weights(weights), nodes(nodes), tokens(tokens), owner(new_context(nodes + SLACK)), context(owner.get()),
          graph(ggml_new_graph_custom(context, nodes + SLACK, false)) {
        ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, WIDTH, tokens);
        ggml_set_input(input);
        last = append(ggml_mul(context, input, weights.gain));
    }

    // Each node reads only the one before.
    void chain() {
        while (!is_full()) {
            last = append(ggml_mul_mat(context, weights.matrix, last));
        }
    }

    void transformer() {
        while (!is_full()) {
            last = append(ggml_add(context, last, attention(normalize(last))));
            last = append(ggml_add(context, last, feed_forward(normalize(last))));
        }
    }

    // Half of the nodes, of mixed sizes, are alive at once; the other half sums them.
    void wide() {
        std::mt19937 random(1);
        std::vector<ggml_tensor *> terms;
        for (int i = 0; i < nodes / 2; i++) {
            terms.push_back(append(ggml_repeat_4d(context, weights.gain, WIDTH, 1 << random() % 4, 1, 1)));
        }
        for (ggml_tensor *term : terms) {
            last = append(ggml_add(context, last, term));
        }
    }

    // The graph moves between the device and the CPU at every fourth node.
    void splits() {
        for (int i = 0; !is_full(); i++) {
            last = append(ggml_scale(context, last, 2));
            (i / 4 % 2 ? on_cpu : on_gpu).push_back(last);
        }
    }

    // A reset forgets these assignments, so they are part of the cost of planning.
    ggml_cgraph *assigned(const Rig &rig) const {
        for (ggml_tensor *node : on_gpu) {
            ggml_backend_sched_set_tensor_backend(rig.sched.get(), node, rig.gpu.get());
        }
        for (ggml_tensor *node : on_cpu) {
            ggml_backend_sched_set_tensor_backend(rig.sched.get(), node, rig.cpu.get());
        }
        return graph;
    }

  private:
    bool is_full() const { return ggml_graph_n_nodes(graph) >= nodes; }

    // Expanding as the graph grows fixes the order, and keeps ggml's recursion shallow.
    ggml_tensor *append(ggml_tensor *node) {
        ggml_build_forward_expand(graph, node);
        return node;
    }

    ggml_tensor *project(ggml_tensor *x) { return ggml_mul_mat(context, weights.matrix, x); }

    ggml_tensor *normalize(ggml_tensor *x) { return ggml_mul(context, ggml_rms_norm(context, x, 1e-5f), weights.gain); }

    ggml_tensor *attention(ggml_tensor *x) {
        const auto heads = [&] { return ggml_reshape_3d(context, project(x), WIDTH / HEADS, HEADS, tokens); };
        ggml_tensor *queries = ggml_permute(context, heads(), 0, 2, 1, 3);
        ggml_tensor *keys = ggml_permute(context, heads(), 0, 2, 1, 3);
        ggml_tensor *values = ggml_cont(context, ggml_permute(context, heads(), 1, 2, 0, 3));
        ggml_tensor *scores = ggml_soft_max(context, ggml_mul_mat(context, keys, queries));
        ggml_tensor *mixed = ggml_mul_mat(context, values, scores);
        return project(ggml_cont_2d(context, ggml_permute(context, mixed, 0, 2, 1, 3), WIDTH, tokens));
    }

    ggml_tensor *feed_forward(ggml_tensor *x) {
        ggml_tensor *gate = ggml_silu(context, project(x));
        return project(ggml_mul(context, gate, project(x)));
    }

    Weights weights;
    int nodes;
    int64_t tokens;
    ggml_context_ptr owner;
    ggml_context *context;
    ggml_cgraph *graph;
    ggml_tensor *last;
    std::vector<ggml_tensor *> on_gpu, on_cpu;
};

const std::map<std::string, void (Graph::*)()> KINDS = {
    {"chain", &Graph::chain}, {"transformer", &Graph::transformer}, {"wide", &Graph::wide}, {"splits", &Graph::splits}};

// getrusage would not do: its peak starts at that of the parent process.
long peak_resident_bytes() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmHWM:";) {
    }
    long kibibytes = 0;
    GGML_ASSERT(status >> kibibytes);
    return kibibytes * 1024;
}

} // namespace

int main(int argc, char **argv) {
    const int nodes = argc == 3 ? atoi(argv[2]) : 0;
    if (nodes <= 0 || !KINDS.count(argv[1])) {
        fputs("usage: scaling chain|transformer|wide|splits NODES\n", stderr);
        return 1;
    }
    const Rig rig(find_gpus().front(), nodes + SLACK);
    ggml_backend_sched_t sched = rig.sched.get();
    const ggml_context_ptr context = new_context(2);
    const Weights weights = {ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, WIDTH),
                             ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, WIDTH, WIDTH)};
    const ggml_backend_buffer_ptr weight_buffer = rig.place_weights(context.get());

    const auto build = [&](int64_t tokens) {
        Graph graph(weights, nodes, tokens);
        (graph.*KINDS.at(argv[1]))();
        return graph;
    };
    const auto allocate = [&](const Graph &graph) {
        return seconds_in([&] {
            ggml_backend_sched_reset(sched);
            GGML_ASSERT(ggml_backend_sched_alloc_graph(sched, graph.assigned(rig)));
        });
    };
    const Graph largest = build(TOKENS), unseen = build(TOKENS / 2), rebuilt = build(TOKENS / 2);

    const long before = peak_resident_bytes();
    const double reserve = seconds_in([&] { GGML_ASSERT(ggml_backend_sched_reserve(sched, largest.assigned(rig))); });
    const double first = allocate(unseen);
    const double again = allocate(rebuilt);
    printf("{\"splits\": %d, \"reserve_s\": %.9f, \"unseen_s\": %.9f, \"rebuilt_s\": %.9f, \"memory\": %ld}\n",
           ggml_backend_sched_get_n_splits(sched), reserve, first, again, peak_resident_bytes() - before);
}
