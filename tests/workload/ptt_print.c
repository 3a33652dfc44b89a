/* Built with PTT's reader and ktrail's headers. Prints a trace as `ptt-view --raw` does. */
#include <stdio.h>

#include "modules.h"

static void *pointers[PTT_MAXARG + 1];

static int nothing_to_set_up(void) { return 0; }
static void nothing_to_close(void) {}
static void *no_object(ptt_event_t event, int pid, void **list) { return NULL; }
static int keep_all(ptt_timestamp_t *time, int events) { return 1; }

static void keep_pointers(ptt_event_t event, void **list, char **names) {
    const ptt_event_data_t *data = &ptt_event_array[event];
    int count = 1;
    for (int i = 0; i < data->nargs; i++) count += data->arg_type[i] == PTT_PTR;
    while (count--) pointers[count] = list[count];
}

struct get_obj_name get_obj_name = {nothing_to_set_up, no_object, nothing_to_close};
struct give_name give_name = {keep_pointers};
struct interval interval = {keep_all};

int main(int argc, char **argv) {
    ptt_header_t header;
    ptt_timestamp_t time;
    ptt_event_t event;
    char *names[PTT_MAXARG + 1];
    int pid, status, ints[PTT_MAXARG];
    unsigned uints[PTT_MAXARG];
    long long longs[PTT_MAXARG];

    if (argc != 2 || read_trace.init(argv[1], &header) < 0 || header.mark != PTT_MARK) return 2;
    while ((status = read_trace.read(&pid, &time, &event, names, ints, uints, longs)) > 0) {
        const ptt_event_data_t *data = &ptt_event_array[event];
        int p = 1, i = 0, u = 0, l = 0;
        printf("%llu\t%u\t0x%lx\t%s", time, pid, (unsigned long)pointers[0], ptt_event_names[event]);
        for (int arg = 0; arg < data->nargs; arg++) {
            switch (data->arg_type[arg]) {
            case PTT_PTR: printf("\t0x%lx", (unsigned long)pointers[p++]); break;
            case PTT_INT: printf("\t%d", ints[i++]); break;
            case PTT_UINT: printf("\t%u", uints[u++]); break;
            case PTT_ULL: printf("\t%llu", longs[l++]); break;
            }
        }
        putchar('\n');
    }
    read_trace.close();
    return status < 0;
}
