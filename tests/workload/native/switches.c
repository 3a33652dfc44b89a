// The C half of switches.go.
void callback(void);

static volatile long sink;

__attribute__((noipa)) void c_work(void) {
    for (int i = 0; i < 1000000; i++) sink = sink * 3 + i;
}

void through_c(void) { c_work(); callback(); sink++; }
