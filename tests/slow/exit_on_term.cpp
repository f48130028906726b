// Preloaded into ggml-rpc-server, which never returns from main: exit handlers, such as the one that prints the
// sanitizer's closing line, then run when an idle server is told to stop.
#include <csignal>
#include <cstdlib>

[[gnu::constructor]] static void exit_on_term() {
    std::signal(SIGTERM, [](int) { std::exit(EXIT_SUCCESS); });
}
