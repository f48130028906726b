// Preloaded into a server: each SIGUSR1 adds a line with its holdings to the file $PROBE_LOG.
#include "holdings.h"
#include "probe.h"

#include <csignal>
#include <thread>

[[gnu::constructor]] static void report_on_signal() {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    // Every later thread inherits the mask, so only this one takes the signal, where it is safe to call malloc.
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    std::thread([wanted] {
        for (int signal; sigwait(&wanted, &signal) == 0;) {
            report_holdings(probe_log());
        }
    }).detach();
}
