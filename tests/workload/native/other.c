// A second unit for frames.c, with a function of the same name as one there.
static volatile long sink;

static __attribute__((noipa)) void helper(void) {
    for (int i = 0; i < 1000000; i++) sink ^= i;
}

void other_unit(void) { helper(); sink++; }
