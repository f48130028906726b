// Decodes seeded tokens with llama.cpp and prints, per repeat, one JSON line with a hash of the logits and the speeds.
// The tokens never depend on the logits, so two runs do the same work even when one of them computes nonsense.
#include "ggml-cpp.h"
#include "llama-cpp.h"

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

// The llama.cpp of ggml 0.26 and later, as against that of ggml 0.12.
#define MODERN_LLAMA (LLAMA_SESSION_VERSION >= 11)

namespace {

const char USAGE[] = R"(usage: logits MODEL [OPTION VALUE]... [--then [OPTION VALUE]...]...
  --gpu-layers N    layers on the devices (all)
  --devices A,B     the devices to use (llama.cpp's choice)
  --servers A,B     RPC servers, as host:port, whose devices are named RPC0, RPC1... (none)
  --by-tensor 0|1   split each tensor over the devices, not the layers (0)
  --on-host REGEX   weights that stay in host memory (none)
  --expert-cache N  bytes of device memory that cache host experts (0)
  --load MODE       llama.cpp's load mode: auto, none, mmap... (auto)
  --prompt N        tokens in the prompt (2048)
  --context N       tokens that the context has room for, if more than are decoded (0)
  --batch N         tokens per call of llama.cpp, with no wait between calls (all at once)
  --micro-batch N   tokens per graph (256)
  --outputs N       tokens per graph that have room for logits, where llama.cpp can limit them (all)
  --flash MODE      flash attention: auto, on or off (auto)
  --leave-free N    once the context is made, fill each card of --devices until N MiB are free (no filling)
  --steps N         decode steps after the prompt (16)
  --growth N        tokens that each step has more than the last; the first has one (0)
  --repeats N       times to do it all, in one context (1)
  --state 0|1       end each repeat by saving, erasing and restoring the state (0)
  --threads N       CPU threads (2)
  --verbose 0|1     print llama.cpp's whole log (0)
  --then            go on in a new context over the loaded model, with the options that follow changed
)";

struct Options {
    std::string model, devices, servers, on_host, load = "auto", flash = "auto";
    int gpu_layers = -1, expert_cache = 0, prompt = 2048, micro_batch = 256, steps = 16, growth = 0, context = 0;
    int by_tensor = 0, repeats = 1, state = 0, threads = 2, verbose = 0, batch = 0, outputs = 0, leave_free = 0;

    auto loading() const { return std::tie(devices, servers, by_tensor, on_host, load, gpu_layers); }
    int step_tokens(int step) const { return 1 + step * growth; }
    int decode_tokens() const { return steps + growth * steps * (steps - 1) / 2; }
};

void set_option(Options &options, const std::string &name, const std::string &text) {
    const std::map<std::string, std::string *> texts = {
        {"--devices", &options.devices}, {"--servers", &options.servers},
        {"--on-host", &options.on_host}, {"--load", &options.load},
        {"--flash", &options.flash}};
    const std::map<std::string, int *> counts = {
        {"--gpu-layers", &options.gpu_layers}, {"--expert-cache", &options.expert_cache},
        {"--prompt", &options.prompt},         {"--micro-batch", &options.micro_batch},
        {"--steps", &options.steps},           {"--growth", &options.growth},
        {"--repeats", &options.repeats},       {"--threads", &options.threads},
        {"--verbose", &options.verbose},       {"--state", &options.state},
        {"--by-tensor", &options.by_tensor},   {"--batch", &options.batch},
        {"--leave-free", &options.leave_free}, {"--outputs", &options.outputs},
        {"--context", &options.context}};
    std::istringstream value(text);
    if (texts.count(name)) {
        *texts.at(name) = text;
    } else if (!counts.count(name)) {
        throw std::runtime_error("unknown option " + name + "\n" + USAGE);
    } else if (int &count = *counts.at(name); !(value >> count) || !value.eof() || count < 0) {
        throw std::runtime_error(name + " takes a count, not '" + text + "'");
    }
}

// The options of each context.
std::vector<Options> parse(int argc, char **argv) {
    const std::runtime_error malformed(std::string("expected a model, then options with values\n") + USAGE);
    if (argc < 2) {
        throw malformed;
    }
    std::vector<Options> contexts(1);
    contexts[0].model = argv[1];
    for (int i = 2; i < argc; i++) {
        const std::string name = argv[i];
        if (name == "--then") {
            contexts.push_back(contexts.back());
        } else if (++i < argc) {
            set_option(contexts.back(), name, argv[i]);
        } else {
            throw malformed;
        }
        if (contexts.back().loading() != contexts[0].loading()) {
            throw std::runtime_error(name + " cannot change after --then: the model is loaded once");
        }
    }
    return contexts;
}

// Seconds on the system's monotonic clock, which a parent process can compare with its own readings.
double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class Stopwatch {
  public:
    double seconds() const { return now() - start; }

  private:
    double start = now();
};

// FNV-1a over the logits' bytes. NaNs hash alike whatever caused them, so equal hashes count only when `finite`.
struct Digest {
    uint64_t hash = 0xcbf29ce484222325;
    bool finite = true;

    void add(const float *logits, int count) {
        finite &= std::all_of(logits, logits + count, [](float logit) { return std::isfinite(logit); });
        const auto *bytes = reinterpret_cast<const uint8_t *>(logits);
        for (size_t i = 0; i < count * sizeof(float); i++) {
            hash = (hash ^ bytes[i]) * 0x100000001b3;
        }
    }
};

// The list ends in NULL, as llama.cpp expects.
std::vector<ggml_backend_dev_t> find_devices(const std::string &names) {
    std::vector<ggml_backend_dev_t> devices;
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, ',');) {
        devices.push_back(ggml_backend_dev_by_name(name.c_str()));
        if (!devices.back()) {
            throw std::runtime_error("there is no device " + name);
        }
    }
    devices.push_back(nullptr);
    return devices;
}

void add_servers(const std::string &endpoints) {
    std::istringstream list(endpoints);
    for (std::string endpoint; std::getline(list, endpoint, ',');) {
        const ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
        void *add = rpc ? ggml_backend_reg_get_proc_address(rpc, "ggml_backend_rpc_add_server") : nullptr;
        if (!add) {
            throw std::runtime_error("--servers needs the RPC backend");
        }
        ggml_backend_register(reinterpret_cast<ggml_backend_reg_t (*)(const char *)>(add)(endpoint.c_str()));
    }
}

// A driver starts on its first query, which would otherwise count as loading.
void wake_devices() {
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_props properties;
        ggml_backend_dev_get_props(ggml_backend_dev_get(i), &properties);
    }
}

llama_model_ptr load_model(const Options &options) {
    std::vector<ggml_backend_dev_t> devices = find_devices(options.devices);
    const llama_model_tensor_buft_override overrides[2] = {{options.on_host.c_str(), ggml_backend_cpu_buffer_type()}};
    llama_model_params params = llama_model_default_params();
    params.devices = options.devices.empty() ? nullptr : devices.data();
    params.tensor_buft_overrides = options.on_host.empty() ? nullptr : overrides;
    params.n_gpu_layers = options.gpu_layers;
    params.split_mode = options.by_tensor ? LLAMA_SPLIT_MODE_TENSOR : LLAMA_SPLIT_MODE_LAYER;
#if MODERN_LLAMA
    params.load_mode = llama_load_mode_from_str(options.load.c_str());
#else
    params.use_mmap = options.load != "none";
#endif
    llama_model_ptr model(llama_model_load_from_file(options.model.c_str(), params));
    if (!model) {
        throw std::runtime_error("cannot load " + options.model);
    }
    return model;
}

// Only newer versions of llama.cpp have the field; the last argument prefers this overload where they do.
template <typename Params>
auto set_expert_cache(Params &params, int bytes, int) -> decltype(void(params.moe_cache_size)) {
    params.moe_cache_size = bytes;
}

template <typename Params> void set_expert_cache(Params &, int bytes, long) {
    if (bytes) {
        throw std::runtime_error("this llama.cpp has no expert cache");
    }
}

template <typename Params> auto limit_outputs(Params &params, int count, int) -> decltype(void(params.n_outputs_max)) {
    params.n_outputs_max = count;
}

template <typename Params> void limit_outputs(Params &, int, long) {}

llama_flash_attn_type flash_attention(const std::string &mode) {
    const std::map<std::string, llama_flash_attn_type> modes = {{"auto", LLAMA_FLASH_ATTN_TYPE_AUTO},
                                                                {"on", LLAMA_FLASH_ATTN_TYPE_ENABLED},
                                                                {"off", LLAMA_FLASH_ATTN_TYPE_DISABLED}};
    if (!modes.count(mode)) {
        throw std::runtime_error("--flash takes auto, on or off, not '" + mode + "'");
    }
    return modes.at(mode);
}

llama_context_ptr make_context(llama_model *model, const Options &options) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = std::max(options.context, options.prompt + options.decode_tokens() + 1);
    params.n_batch = options.batch ? options.batch : std::max(options.prompt, options.step_tokens(options.steps - 1));
    params.n_ubatch = options.micro_batch;
    params.flash_attn_type = flash_attention(options.flash);
    params.n_threads = params.n_threads_batch = options.threads;
    set_expert_cache(params, options.expert_cache, 0);
    limit_outputs(params, options.outputs, 0);
    llama_context_ptr context(llama_init_from_model(model, params));
    if (!context) {
        throw std::runtime_error("cannot create a context");
    }
    return context;
}

// Unused buffers that stand for the rest of a model that fills the card.
struct Ballast {
    std::vector<ggml_backend_buffer_ptr> buffers;
    size_t bytes = 0;

    explicit Ballast(const Options &options) {
        if (options.leave_free && options.devices.empty()) {
            throw std::runtime_error("--leave-free needs --devices");
        }
        for (ggml_backend_dev_t device : find_devices(options.devices)) {
            if (device && options.leave_free) {
                fill(device, size_t(options.leave_free) << 20);
            }
        }
    }

  private:
    void fill(ggml_backend_dev_t device, size_t leave) {
        const std::string name = ggml_backend_dev_name(device);
        // Managed memory takes no room until it is touched, and too much of it can hang a card.
        const bool is_discrete = ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_GPU;
        if (!is_discrete || getenv("GGML_CUDA_ENABLE_UNIFIED_MEMORY")) {
            throw std::runtime_error("--leave-free needs a discrete card without unified memory, unlike " + name);
        }
        size_t free = 0, total = 0;
        ggml_backend_dev_memory(device, &free, &total);
        if (free < leave) {
            throw std::runtime_error(name + " has only " + std::to_string(free >> 20) + " MiB free");
        }
        const ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(device);
        while (const size_t size = std::min(free - leave, ggml_backend_buft_get_max_size(type))) {
            if (!buffers.emplace_back(ggml_backend_buft_alloc_buffer(type, size))) {
                throw std::runtime_error("cannot fill " + name);
            }
            free -= size;
            bytes += size;
        }
    }
};

// Feeds one sequence of seeded tokens. A copy goes on from the same place with the same tokens.
struct Sequence {
    llama_context *context;
    std::mt19937 random{1};
    llama_pos position = 0;
    Digest digest{};

    int vocabulary() const { return llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context))); }

    // A batch asks for the logits of its last token.
#if MODERN_LLAMA
    using Batch = llama_batch_ext_ptr;

    Batch next_batch(int count) {
        Batch batch(llama_batch_ext_init(context));
        for (int i = 0; i < count; i++, position++) {
            GGML_ASSERT(llama_batch_ext_add_token(batch.get(), 0, random() % vocabulary()) == i);
            llama_batch_ext_set_pos(batch.get(), i, &position);
        }
        llama_batch_ext_set_output_logits(batch.get(), count - 1, true);
        return batch;
    }

    int submit(Batch &batch) { return llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()); }
#else
    using Batch = std::vector<llama_token>;

    Batch next_batch(int count) {
        Batch tokens(count);
        std::generate(tokens.begin(), tokens.end(), [&] { return random() % vocabulary(); });
        return tokens;
    }

    int submit(Batch &tokens) { return llama_decode(context, llama_batch_get_one(tokens.data(), tokens.size())); }
#endif

    // Returns the seconds until the logits were readable; making batches and hashing are not the engine's time.
    double decode(int count) {
        std::vector<Batch> batches;
        for (const int most = llama_n_batch(context); count > most; count -= most) {
            batches.push_back(next_batch(most));
        }
        batches.push_back(next_batch(count));
        const Stopwatch watch;
        for (Batch &batch : batches) {
            if (const int status = submit(batch)) {
                throw std::runtime_error("decoding returned " + std::to_string(status));
            }
        }
        const float *logits = llama_get_logits_ith(context, -1);
        const double seconds = watch.seconds();
        digest.add(logits, vocabulary());
        return seconds;
    }
};

struct RoundTrip {
    size_t bytes = 0;
    double save_seconds = 0, restore_seconds = 0;
};

// Decodes the next token twice, from the live state and from the restored one, and throws if the logits differ.
RoundTrip save_and_restore(Sequence &sequence) {
    llama_context *context = sequence.context;
    // Filling the buffer keeps its page faults out of the time.
    std::vector<uint8_t> state(llama_state_get_size(context), 1);
    RoundTrip trip;
    const Stopwatch saving;
    trip.bytes = llama_state_get_data(context, state.data(), state.size());
    trip.save_seconds = saving.seconds();

    Sequence live = sequence;
    live.decode(1);
    // Zeroing the cache exposes any byte that the restore leaves out.
    llama_memory_clear(llama_get_memory(context), true);

    const Stopwatch restoring;
    const size_t restored = llama_state_set_data(context, state.data(), trip.bytes);
    trip.restore_seconds = restoring.seconds();
    if (!trip.bytes || restored != trip.bytes) {
        throw std::runtime_error("cannot save and restore the state");
    }
    sequence.decode(1);
    if (sequence.digest.hash != live.digest.hash) {
        throw std::runtime_error("the restored state gives other logits than the saved one did");
    }
    return trip;
}

// What the drivers count as used on the named devices, so it includes pools and copies that ggml does not report.
// It asks libggml-base itself, since a preloaded Ferry counts its optional memory as free.
size_t device_bytes(const Options &options) {
    Dl_info base;
    const bool is_shared = dladdr(dlsym(RTLD_DEFAULT, "ggml_init"), &base);
    const auto own = is_shared ? reinterpret_cast<decltype(&ggml_backend_dev_memory)>(
                                     dlsym(dlopen(base.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "ggml_backend_dev_memory"))
                               : ggml_backend_dev_memory;
    size_t used = 0;
    for (ggml_backend_dev_t device : find_devices(options.devices)) {
        size_t free = 0, total = 0;
        if (device) {
            own(device, &free, &total);
        }
        used += total - free;
    }
    return used;
}

// As JSON. Stock lacks the function, and the same binary runs on both.
std::string pinned_bytes() {
    const auto pinned = reinterpret_cast<size_t (*)()>(dlsym(RTLD_DEFAULT, "ferry_pinned_bytes"));
    return pinned ? std::to_string(pinned()) : "null";
}

// `idle_bytes` were in use on the devices before the context's first graph. No figure counts the ballast.
void generate(llama_context *context, const Options &options, double load_seconds, size_t idle_bytes,
              const Ballast &ballast) {
    llama_memory_clear(llama_get_memory(context), true);
    Sequence sequence{context};
    const double prefill_seconds = sequence.decode(options.prompt);
    const double logits_at = now();
    double decode_seconds = 0;
    for (int step = 0; step < options.steps; step++) {
        decode_seconds += sequence.decode(options.step_tokens(step));
    }
    const RoundTrip trip = options.state ? save_and_restore(sequence) : RoundTrip{};

    printf("{\"hash\": \"%016" PRIx64 "\", \"finite\": %s, \"load_s\": %.6f, \"prefill_tps\": %.1f, "
           "\"decode_tps\": %.2f, \"logits_at\": %.6f, \"state_bytes\": %zu, \"save_s\": %.6f, \"restore_s\": %.6f, "
           "\"idle_device_bytes\": %zu, \"device_bytes\": %zu, \"pinned_bytes\": %s}\n",
           sequence.digest.hash, sequence.digest.finite ? "true" : "false", load_seconds,
           options.prompt / prefill_seconds, options.steps ? options.decode_tokens() / decode_seconds : 0.0, logits_at,
           trip.bytes, trip.save_seconds, trip.restore_seconds, idle_bytes, device_bytes(options) - ballast.bytes,
           pinned_bytes().c_str());
}

void log_errors(ggml_log_level level, const char *text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

} // namespace

int main(int argc, char **argv) try {
    const std::vector<Options> contexts = parse(argc, argv);
    if (!contexts[0].verbose) {
        llama_log_set(log_errors, nullptr);
    }
    ggml_backend_load_all();
    add_servers(contexts[0].servers);
    wake_devices();

    const Stopwatch watch;
    const llama_model_ptr model = load_model(contexts[0]);
    const double load_seconds = watch.seconds();
    for (const Options &options : contexts) {
        const llama_context_ptr context = make_context(model.get(), options);
        const size_t idle_bytes = device_bytes(options);
        const Ballast ballast(options);
        for (int repeat = 0; repeat < options.repeats; repeat++) {
            generate(context.get(), options, load_seconds, idle_bytes, ballast);
        }
    }
    return EXIT_SUCCESS;
} catch (const std::exception &error) {
    fprintf(stderr, "logits: %s\n", error.what());
    return EXIT_FAILURE;
}
