// Each function of FUNCTIONS returns a hash of its name and its arguments, or throws its name if the first is 0.
#include "future.h"

#include <string>

namespace {

template <typename... Arguments> unsigned long answer(const char *name, long first, Arguments... rest) {
    if (!first) {
        throw name;
    }
    return std::hash<std::string>()(((name + std::to_string(first)) + ... + ("," + std::to_string(rest))));
}

} // namespace

#define FUNCTION(name)                                                                      \
    extern "C" unsigned long name(PARAMETERS) {                                             \
        return answer(#name, a, b, c, d, e, f, g, h, s, t, u, v, w, x, y, z, i, j, k, l); \
    }

FUNCTIONS

extern "C" const char *ggml_op_name(int) { return "NONE"; }
extern "C" const char *ggml_version() { return "9.9"; }
