//! The C files that PTT's reader needs in order to read our traces.

use super::{
    layout::{MARK, Width},
    table::{Event, Inner, MAJOR, MINOR, MOST_ARGS, Type},
};

/// Each file's name and text.
pub fn files() -> [(&'static str, String); 4] {
    let version = format!("#define PTT_VERS_MAJOR {MAJOR}\n#define PTT_VERS_MINOR {MINOR}\n");
    let header = |guard: &str, body: &str| {
        format!(
            "{NOTICE}#ifndef KTRAIL_PTT_{guard}\n#define KTRAIL_PTT_{guard}\n\n{body}\n#endif\n"
        )
    };
    [
        ("types.h", header("TYPES_H", &types())),
        ("modules.h", header("MODULES_H", MODULES)),
        ("version.h", header("VERSION_H", &version)),
        ("tables.c", tables()),
    ]
}

const NOTICE: &str = "/* Written by `ktrail legacy ptt-headers`. These numbers are ktrail's, \
                      not the original tracer's. */\n";

fn rows(row: impl Fn(Event) -> String) -> String {
    Event::all().map(|event| format!("    {},\n", row(event))).collect()
}

fn point(event: Event) -> &'static str {
    if event == Event::Inner(Inner::Start) { "INIT" } else { event.name() }
}

fn types() -> String {
    let events = rows(|event| format!("EVT_{} = {}", event.name(), event.number()));
    let points = rows(|event| format!("TR_{} = {}", point(event), event.number()));
    // The reader needs a slot beyond the arguments, and room for the checksum.
    let slots = MOST_ARGS + 1;
    format!(
        r#"#include <endian.h>
#include <stdint.h>

/* At the end of a part, the reader tests a variable that it has not set, and may then repeat an
 * event. With any other compiler, pass -ftrivial-auto-var-init=zero. */
#if __GNUC__ >= 12 && !defined __clang__
#pragma GCC optimize("trivial-auto-var-init=zero")
#endif

#define PTT_MAXARG {slots}
#define PTT_MARK {MARK:#x}

typedef uint32_t PTT_WORD;
typedef uint32_t ptt_checksum_t;
typedef unsigned long long ptt_timestamp_t;

typedef enum {{ PTT_INT = 1, PTT_UINT, PTT_PTR, PTT_ULL }} ptt_arg_t;

typedef enum {{
    EVT_NULL = 0,
{events}    EVT_LAST
}} ptt_event_t;

typedef enum {{
    TR_NULL = 0,
{points}    TR_LAST
}} ptt_point_t;

typedef struct {{
    int byte_order;
    struct {{ int major, minor; }} version;
    int freq_khz;
    int file_number;
    uint32_t mark;
    ptt_timestamp_t timestamp;
}} ptt_header_t;

typedef struct {{ int flags; int nargs; ptt_arg_t arg_type[PTT_MAXARG]; }} ptt_event_data_t;
typedef struct {{ int nevts; ptt_event_t event[1]; }} ptt_point_data_t;
typedef struct {{ int size; }} ptt_point_compiled_data_t;

extern ptt_event_data_t ptt_event_array[];
extern ptt_point_data_t ptt_point_array[];
extern ptt_point_compiled_data_t ptt_point_compiled_array[];
extern const char *ptt_event_names[];
"#
    )
}

const MODULES: &str = r#"#include "types.h"

/* Your program defines one object of each of these three, with the struct's own name. */
struct get_obj_name {
    int (*init)(void);
    void *(*get)(ptt_event_t event, int pid, void **pointers);
    void (*close)(void);
};

/* pointers[0] is the thread. The event's own pointers follow. */
struct give_name {
    void (*get)(ptt_event_t event, void **pointers, char **names);
};

/* Return 1 to keep a record, 0 to drop it, and 2 to end the trace. */
struct interval {
    int (*accept)(ptt_timestamp_t *microseconds, int events);
};

struct read_trace {
    int (*init)(char *path, ptt_header_t *header);
    int (*read)(int *pid, ptt_timestamp_t *microseconds, ptt_event_t *event, char **names,
                int *ints, unsigned int *uints, long long *longs);
    int (*read_fast)(int *pid, ptt_timestamp_t *microseconds, ptt_event_t *event);
    int (*info)(char **names, int *ints, unsigned int *uints, long long *longs);
    int (*next)(ptt_header_t *header);
    void (*close)(void);
};

extern struct read_trace read_trace;
"#;

fn tables() -> String {
    let names = rows(|event| format!("[EVT_{0}] = \"{0}\"", event.name()));
    let events = rows(|event| {
        let args = event.fields().iter().map(|field| {
            let (name, of) = field.describe();
            let of = match of {
                Type::Int => "PTT_INT",
                Type::Uint => "PTT_UINT",
                Type::Pointer => "PTT_PTR",
                Type::Long => "PTT_ULL",
            };
            format!("{of} /* {name} */")
        });
        let args: Vec<_> = args.collect();
        format!("[EVT_{}] = {{0, {}, {{{}}}}}", event.name(), args.len(), args.join(", "))
    });
    let points = rows(|event| format!("[TR_{}] = {{1, {{EVT_{}}}}}", point(event), event.name()));
    let sizes = rows(|event| {
        let [wide, narrow] = [Width::Bits64, Width::Bits32].map(|width| width.record_words(event));
        format!("[TR_{}] = {{sizeof(void *) == 8 ? {wide} : {narrow}}}", point(event))
    });
    format!(
        r#"{NOTICE}#include "types.h"

const char *ptt_event_names[EVT_LAST] = {{
    [EVT_NULL] = "NULL",
{names}}};

ptt_event_data_t ptt_event_array[EVT_LAST] = {{
{events}}};

ptt_point_data_t ptt_point_array[TR_LAST] = {{
{points}}};

ptt_point_compiled_data_t ptt_point_compiled_array[TR_LAST] = {{
{sizes}}};
"#
    )
}
