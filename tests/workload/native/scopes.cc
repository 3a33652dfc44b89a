// Functions for which gcc writes no linkage names. The two classes take the same time.
#include <ctime>

static volatile long sink;

namespace app {
namespace {
#define STAGE(Name, step)                                                      \
    struct Name {                                                              \
        static inline __attribute__((always_inline)) void work() {             \
            for (int i = 0; i < 1000000; i++) sink = sink step i;              \
        }                                                                      \
        static __attribute__((noipa)) void run() { work(); }                   \
    };
STAGE(Parser, +)
STAGE(Writer, ^)
}
}

int main() {
    while (clock() < 120000) {
        app::Parser::run();
        app::Writer::run();
    }
}
