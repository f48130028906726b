// Logs the most memory that the process had resident, as it ends.
#include "probe.h"

#include <fstream>
#include <string>

__attribute__((destructor)) static void log_peak() {
    std::ifstream status("/proc/self/status");
    size_t kibibytes = 0;
    for (std::string word; status >> word;) {
        if (word == "VmHWM:" && status >> kibibytes) {
            fprintf(probe_log(), "{\"peak_bytes\": %zu}\n", kibibytes << 10);
        }
    }
    fflush(probe_log());
}
