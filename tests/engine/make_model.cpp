// Writes a llama model with seeded random Q8_0 weights: make_model SHAPE OUT.gguf
// It needs only libggml-base, and holds one matrix at a time, so the 8.5 GB shape takes seconds.
#include "ggml-cpp.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace {

struct Shape {
    uint32_t layers, width, heads, kv_heads, feed_forward, vocabulary;
    uint32_t experts = 0, experts_used = 0;
    // Attention adds nearly the same vector to every token, and over faint embeddings that vector steers them all to
    // the same experts. Strong embeddings keep the tokens apart, so that a batch selects nearly every expert.
    float embedding_gain = 1;
    // llama-server needs a text for each token. The other shapes have no tokenizer.
    bool named_tokens = false;
};

const std::map<std::string, Shape> SHAPES = {
    {"tiny", {4, 256, 4, 2, 512, 1024}},
    {"tiny-moe", {4, 256, 4, 2, 256, 1024, 8, 2}},
    {"small-moe", {12, 128, 2, 1, 128, 512, 16, 4}},
    {"sparse-moe", {24, 128, 2, 1, 64, 512, 128, 1}},
    {"tiny-served", {4, 256, 4, 2, 512, 1024, 0, 0, 1, true}},
    {"deep", {80, 128, 2, 2, 256, 512}},
    {"0.6b", {28, 1024, 16, 8, 3072, 32000}},
    {"8b", {32, 4096, 32, 8, 14336, 128256}},
    {"moe", {12, 2048, 32, 4, 768, 32000, 128, 8}},
    {"tiny-moe-spread", {6, 256, 4, 2, 64, 1024, 128, 8, 256}},
    {"moe-spread", {6, 2048, 32, 4, 768, 32000, 128, 8, 256}},
    {"moe-wide", {24, 2048, 32, 4, 768, 151936, 128, 8, 256}},
};

void name_tokens(gguf_context *file, uint32_t count) {
    std::vector<std::string> names(count);
    std::vector<const char *> texts;
    for (std::string &name : names) {
        name = "tok_" + std::to_string(texts.size());
        texts.push_back(name.c_str());
    }
    gguf_set_arr_str(file, "tokenizer.ggml.tokens", texts.data(), count);
}

void describe(gguf_context *file, const Shape &shape) {
    gguf_set_val_str(file, "general.architecture", "llama");
    gguf_set_val_str(file, "tokenizer.ggml.model", shape.named_tokens ? "test" : "none");
    if (shape.named_tokens) {
        name_tokens(file, shape.vocabulary);
    }
    gguf_set_val_f32(file, "llama.attention.layer_norm_rms_epsilon", 1e-5f);
    const std::pair<const char *, uint32_t> counts[] = {
        {"llama.context_length", 1 << 17},
        {"llama.block_count", shape.layers},
        {"llama.embedding_length", shape.width},
        {"llama.attention.head_count", shape.heads},
        {"llama.attention.head_count_kv", shape.kv_heads},
        {"llama.feed_forward_length", shape.feed_forward},
        {"llama.vocab_size", shape.vocabulary},
        {"llama.expert_count", shape.experts},
        {"llama.expert_used_count", shape.experts_used},
    };
    for (const auto &[key, count] : counts) {
        gguf_set_val_u32(file, key, count);
    }
}

void declare_weights(ggml_context *weights, const Shape &shape) {
    const auto add = [&](const std::string &name, ggml_type type, int64_t columns, int64_t rows, int64_t stack = 1) {
        ggml_format_name(ggml_new_tensor_3d(weights, type, columns, rows, stack), "%s.weight", name.c_str());
    };
    const int64_t width = shape.width, kv_width = width / shape.heads * shape.kv_heads;
    const int64_t stack = std::max(shape.experts, 1u);
    const std::string stacked = shape.experts ? "_exps" : "";

    add("token_embd", GGML_TYPE_Q8_0, width, shape.vocabulary);
    for (uint32_t layer = 0; layer < shape.layers; layer++) {
        const std::string block = "blk." + std::to_string(layer) + ".";
        add(block + "attn_norm", GGML_TYPE_F32, width, 1);
        add(block + "attn_q", GGML_TYPE_Q8_0, width, width);
        add(block + "attn_k", GGML_TYPE_Q8_0, width, kv_width);
        add(block + "attn_v", GGML_TYPE_Q8_0, width, kv_width);
        add(block + "attn_output", GGML_TYPE_Q8_0, width, width);
        add(block + "ffn_norm", GGML_TYPE_F32, width, 1);
        if (shape.experts) {
            add(block + "ffn_gate_inp", GGML_TYPE_F32, width, shape.experts);
        }
        add(block + "ffn_gate" + stacked, GGML_TYPE_Q8_0, width, shape.feed_forward, stack);
        add(block + "ffn_up" + stacked, GGML_TYPE_Q8_0, width, shape.feed_forward, stack);
        add(block + "ffn_down" + stacked, GGML_TYPE_Q8_0, shape.feed_forward, width, stack);
    }
    add("output_norm", GGML_TYPE_F32, width, 1);
    add("output", GGML_TYPE_Q8_0, width, shape.vocabulary);
}

// Draws weights with a deviation of 1/sqrt(width), which keeps activations near 1 through any depth.
class Filler {
  public:
    explicit Filler(const Shape &shape)
        : deviation(1 / std::sqrt(float(shape.width))), embedding_gain(shape.embedding_gain) {}

    void fill(const ggml_tensor *weight, std::vector<char> &matrix) {
        if (weight->type == GGML_TYPE_Q8_0) {
            fill_quantized(matrix, strcmp(weight->name, "token_embd.weight") ? 1 : embedding_gain);
            return;
        }
        const bool is_norm = ggml_nrows(weight) == 1;
        for (size_t at = 0; at < matrix.size(); at += sizeof(float)) {
            const float value = is_norm ? 1 : int8_t(next() | 1) * step();
            memcpy(&matrix[at], &value, sizeof value);
        }
    }

  private:
    // The deviation of a uniform byte is 256/sqrt(12).
    float step() const { return deviation / 73.9f; }

    // A Q8_0 block is a half-precision scale and 32 bytes. Odd bytes are symmetric about zero and exclude -128,
    // which the SIMD kernels cannot negate.
    void fill_quantized(std::vector<char> &matrix, float gain) {
        const ggml_fp16_t scale = ggml_fp32_to_fp16(step() * gain);
        uint64_t quants[4];
        for (size_t at = 0; at < matrix.size(); at += sizeof scale + sizeof quants) {
            std::generate_n(quants, 4, [&] { return next() | 0x0101010101010101; });
            memcpy(&matrix[at], &scale, sizeof scale);
            memcpy(&matrix[at + sizeof scale], quants, sizeof quants);
        }
    }

    // SplitMix64: the standard library's generators are slower than the disk cache.
    uint64_t next() {
        uint64_t bits = state += 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
        return bits ^ bits >> 31;
    }

    float deviation, embedding_gain;
    uint64_t state = 1;
};

bool write_model(const Shape &shape, const char *path) {
    const size_t most_weights = 10 * shape.layers + 3;
    const ggml_context_ptr weights(ggml_init({most_weights * ggml_tensor_overhead(), nullptr, true}));
    const gguf_context_ptr file(gguf_init_empty());
    describe(file.get(), shape);
    declare_weights(weights.get(), shape);
    std::vector<ggml_tensor *> order;
    for (auto *weight = ggml_get_first_tensor(weights.get()); weight;
         weight = ggml_get_next_tensor(weights.get(), weight)) {
        // With this, each weight follows the last without padding.
        GGML_ASSERT(ggml_nbytes(weight) % gguf_get_alignment(file.get()) == 0);
        gguf_add_tensor(file.get(), weight);
        order.push_back(weight);
    }

    std::vector<char> bytes(gguf_get_meta_size(file.get()));
    gguf_get_meta_data(file.get(), bytes.data());
    std::ofstream out(path, std::ios::binary);
    out.write(bytes.data(), bytes.size());

    Filler filler(shape);
    for (const ggml_tensor *weight : order) {
        bytes.resize(weight->nb[2]);
        for (int64_t matrix = 0; matrix < weight->ne[2] && out; matrix++) {
            filler.fill(weight, bytes);
            out.write(bytes.data(), bytes.size());
        }
    }
    out.close();
    return out.good();
}

} // namespace

int main(int argc, char **argv) {
    if (argc != 3 || !SHAPES.count(argv[1])) {
        fputs("usage: make_model SHAPE OUT.gguf\nshapes:", stderr);
        for (const auto &shape : SHAPES) {
            fprintf(stderr, " %s", shape.first.c_str());
        }
        fputs("\n", stderr);
        return EXIT_FAILURE;
    }
    if (!write_model(SHAPES.at(argv[1]), argv[2])) {
        perror(argv[2]);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
