/* Stands in for the library that TI's perf_reader.c calls, and prints a line for each call.
 * The reader's own code does all the reading and decoding. */

#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long word, PERF_MODULETYPE;
typedef struct { word ulPID, uMode, time; } PERF_Private, *PERF_OBJHANDLE;
typedef struct PERF_Config { char *trace_file; word mask; } PERF_Config;
union __PERF_float_long { float f; word l; };

#define PERF_LOG_Mask 0xf0000000
#define PERF_LOG_NotMask 0x0fffffff
#define PERF_LOG_Mask2 0xfc000000
#define PERF_LOG_NotMask2 0x03ffffff
#define PERF_LOG_Done 0
#define PERF_LOG_Boundary 0x08000000
#define PERF_LOG_Thread 0x0c000000
#define PERF_LOG_Log 0x10000000
#define PERF_LOG_Sync 0x20000000
#define PERF_LOG_Location 0x30000000
#define PERF_LOG_Sending 0x30000000
#define PERF_LOG_Command 0x40000000
#define PERF_LOG_Xfering 0x40000000
#define PERF_LOG_Buffer 0x80000000
enum { PERF_LOG_Multiple = 1, PERF_LOG_Frame = 2, PERF_ModuleBits = 4, PERF_ModuleMask = 15 };
enum { PERF_FlagSingle, PERF_FlagMultiple, PERF_FlagBuffer, PERF_FlagFrame, PERF_FlagXfering };
enum { PERF_Mode_Replay = 1 };

#define PERF_bits(value, from, count) ((value) >> (from) & ((1UL << (count)) - 1))
#define PERF_IsMultiple(flag) ((flag) == PERF_FlagMultiple)
#define TIME_SET(time, seconds, micros) ((time) = (seconds) * 1000000 + (micros))
#define TIME_INCREASE(time, micros) ((time) += (micros))
#define get_Private(object) (object)
#define PERF_Config_Init(config) memset(config, 0, sizeof *(config))
#define PERF_Config_Read(config, tag)
#define PERF_Config_Release(config)

#define LINE(object, format, ...) \
    printf("%lu.%06lu,%lu," format "\n", object->time / 1000000, object->time % 1000000, \
           object->ulPID, ##__VA_ARGS__)
#define __PERF_CUSTOM_Buffer(object, ...) LINE(object, "Buffer")
#define __PERF_CUSTOM_Command(object, ...) LINE(object, "Command")
#define __PERF_CUSTOM_SyncAV(object, ...) LINE(object, "SyncAV")
#define __PERF_CUSTOM_Log(object, a, b, c) LINE(object, "Log,0x%lx,0x%lx,0x%lx", a, b, c)
#define __PERF_CUSTOM_ThreadCreated(object, tid, name) LINE(object, "Thread,%lu", tid)
#define __PERF_CUSTOM_Boundary(object, value) LINE(object, "Boundary,0x%lx", value)
#define __PERF_CUSTOM_Location(...)
#define __PERF_Done(object) (LINE(object, "Done"), object = NULL)
#define PERF_Done __PERF_Done

PERF_OBJHANDLE __PERF_common_Create(PERF_Config *config, word id, PERF_MODULETYPE module) {
    return calloc(1, sizeof(PERF_Private));
}

void __PERF_CUSTOM_create(PERF_OBJHANDLE object, PERF_Config *config, PERF_MODULETYPE module) {
    LINE(object, "Create");
}
