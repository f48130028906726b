// Runs a small mixture of experts through the scheduler, with nothing but ggml's public API, so that it builds against
// every version. Prints one JSON line: a hash of the results, where each node ran, and the names of the copies.
//
// usage: network [guarded | shared]
//   guarded  the last expert, which no token selects, is unreadable
//   shared   two products read the same experts, with different selections
#include "ggml-cpp.h"

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <random>
#include <set>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace {

constexpr int WIDTH = 256, TOKENS = 32, EXPERTS = 8, HEADS = 4, ROUNDS = 4;

std::mt19937 generator{1};

void fill(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        values[i] = (static_cast<int>(generator() % 2001) - 1000) / 8000.0f;
    }
}

ggml_context_ptr new_context() { return ggml_context_ptr(ggml_init({1 << 20, nullptr, true})); }

ggml_backend_buffer_ptr allocate_weights(ggml_context *context, ggml_backend_buffer_type_t type) {
    ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(context, type));
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (ggml_tensor *weight = ggml_get_first_tensor(context); weight; weight = ggml_get_next_tensor(context, weight)) {
        std::vector<float> values(ggml_nelements(weight));
        fill(values.data(), values.size());
        ggml_backend_tensor_set(weight, values.data(), 0, ggml_nbytes(weight));
    }
    return buffer;
}

// One page in the middle of the last expert, clear of the few bytes that an upload of its neighbour takes along.
void protect_last_expert(const ggml_tensor *experts, int protection) {
    const uintptr_t page = getpagesize();
    const uintptr_t middle = reinterpret_cast<uintptr_t>(experts->data) + ggml_nbytes(experts) - experts->nb[2] / 2;
    GGML_ASSERT(mprotect(reinterpret_cast<void *>(middle / page * page), page, protection) == 0);
}

std::vector<ggml_backend_t> start_backends() {
    std::vector<ggml_backend_t> backends;
    for (const char *name : {"SIM0", "SIM1", "CPU"}) {
        if (ggml_backend_t backend = ggml_backend_init_by_name(name, nullptr)) {
            backends.push_back(backend);
        }
    }
    return backends;
}

void print(ggml_backend_sched_t sched, ggml_cgraph *graph, const std::vector<float> &results) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < results.size() * sizeof(float); i++) {
        hash = (hash ^ reinterpret_cast<const uint8_t *>(results.data())[i]) * 0x100000001b3;
    }
    printf("{\"hash\": \"%016" PRIx64 "\", \"nodes\": [", hash);
    std::set<std::string> copies;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        ggml_tensor *node = ggml_graph_node(graph, i);
        printf("%s[\"%s\", \"%s\"]", i ? ", " : "", ggml_op_desc(node),
               ggml_backend_name(ggml_backend_sched_get_tensor_backend(sched, node)));
        for (const ggml_tensor *source : node->src) {
            if (source && strstr(source->name, "#experts")) {
                copies.insert(source->name);
            }
        }
    }
    printf("], \"copies\": [");
    for (const std::string &name : copies) {
        printf("%s\"%s\"", name == *copies.begin() ? "" : ", ", name.c_str());
    }
    puts("]}");
}

} // namespace

int main(int argc, char **argv) {
    const std::string mode = argc > 1 ? argv[1] : "";
    ggml_backend_load_all();
    std::vector<ggml_backend_t> backends = start_backends();

    const ggml_context_ptr on_device = new_context(), on_host = new_context(), work = new_context();
    ggml_tensor *query = ggml_new_tensor_2d(on_device.get(), GGML_TYPE_F32, WIDTH, WIDTH);
    ggml_tensor *router = ggml_new_tensor_2d(on_device.get(), GGML_TYPE_F32, WIDTH, EXPERTS - 1);
    ggml_tensor *sinks = ggml_new_tensor_1d(on_host.get(), GGML_TYPE_F32, HEADS);
    ggml_tensor *up = ggml_new_tensor_3d(on_host.get(), GGML_TYPE_F32, WIDTH, WIDTH, EXPERTS);
    ggml_tensor *down = ggml_new_tensor_3d(on_host.get(), GGML_TYPE_F32, WIDTH, WIDTH, EXPERTS);
    ggml_set_name(up, ("experts." + std::string(GGML_MAX_NAME - 20, 'u')).c_str());
    ggml_set_name(down, ("experts." + std::string(GGML_MAX_NAME, 'd')).c_str());
    const auto device_weights = allocate_weights(on_device.get(), ggml_backend_get_default_buffer_type(backends[0]));
    const auto host_weights = allocate_weights(on_host.get(), ggml_backend_cpu_buffer_type());

    ggml_context *c = work.get();
    ggml_tensor *input = ggml_new_tensor_2d(c, GGML_TYPE_F32, WIDTH, TOKENS);
    ggml_set_input(input);
    ggml_tensor *tokens = ggml_mul_mat(c, query, input);
    // Only the first token attends, which is too little work to be offloaded for its own sake.
    ggml_tensor *first = ggml_reshape_3d(c, ggml_view_1d(c, tokens, WIDTH, 0), WIDTH / HEADS, 1, HEADS);
    ggml_tensor *keys = ggml_cast(c, ggml_reshape_3d(c, tokens, WIDTH / HEADS, TOKENS, HEADS), GGML_TYPE_F16);
    ggml_tensor *attended = ggml_flash_attn_ext(c, first, keys, keys, nullptr, 1, 0, 0);
    ggml_flash_attn_ext_add_sinks(attended, sinks);
    // Every token has the first one's scores, so that each round selects only two experts, and other ones.
    ggml_tensor *scores = ggml_mul_mat(c, router, ggml_reshape_1d(c, attended, WIDTH));
    scores = ggml_repeat_4d(c, scores, EXPERTS - 1, TOKENS, 1, 1);
    ggml_tensor *best = ggml_argsort_top_k(c, scores, 2);
    ggml_tensor *worst = ggml_argsort_top_k(c, ggml_neg(c, scores), 2);
    ggml_tensor *hidden = ggml_mul_mat_id(c, up, ggml_reshape_3d(c, tokens, WIDTH, 1, TOKENS), best);
    hidden = ggml_clamp(c, hidden, -0.1f, 0.1f);
    ggml_tensor *output =
        mode == "shared" ? ggml_mul_mat_id(c, up, hidden, worst) : ggml_mul_mat_id(c, down, hidden, best);
    ggml_set_output(output);
    ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, output);

    ggml_backend_sched_ptr sched(
        ggml_backend_sched_new(backends.data(), nullptr, backends.size(), GGML_DEFAULT_GRAPH_SIZE, false, true));
    GGML_ASSERT(ggml_backend_sched_alloc_graph(sched.get(), graph));
    protect_last_expert(up, mode == "guarded" ? PROT_NONE : PROT_READ);
    const size_t count = ggml_nelements(output);
    std::vector<float> results(ROUNDS * count);
    for (int round = 0; round < ROUNDS; round++) {
        fill(static_cast<float *>(input->data), ggml_nelements(input));
        GGML_ASSERT(ggml_backend_sched_graph_compute_async(sched.get(), graph) == GGML_STATUS_SUCCESS);
        ggml_backend_tensor_get_async(ggml_backend_sched_get_tensor_backend(sched.get(), output), output,
                                      &results[round * count], 0, ggml_nbytes(output));
    }
    ggml_backend_sched_synchronize(sched.get());
    protect_last_expert(up, PROT_READ | PROT_WRITE);
    print(sched.get(), graph, results);

    sched.reset();
    for (ggml_backend_t backend : backends) {
        ggml_backend_free(backend);
    }
}
