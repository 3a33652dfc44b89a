// Work for which Go changes stacks. The argument chooses which.
package main

// void through_c(void);
import "C"

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var sink uint64

func inlined(i int) { sink = sink*3 + uint64(i) }

//go:noinline
func hot() {
	for i := 0; i < 1000000; i++ {
		inlined(i)
	}
}

//go:noinline
func system() {
	var frames [32]uintptr
	for i := 0; i < 1000; i++ {
		runtime.Callers(0, frames[:])
	}
}

//go:noinline
func clock() {
	for i := 0; i < 10000; i++ {
		sink += uint64(time.Now().Nanosecond())
	}
}

//go:noinline
func deep(depth int) {
	if depth > 0 {
		deep(depth - 1)
	}
	sink++
}

// Each new goroutine has to grow its stack.
func grow() {
	done := make(chan bool)
	go func() { deep(400); done <- true }()
	<-done
}

//go:noinline
func foreign() { C.through_c() }

//export callback
func callback() { hot() }

// The nanoseconds of CPU so far.
func used() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	modes := map[string]func(){"hot": hot, "system": system, "clock": clock, "grow": grow, "foreign": foreign}
	// In an emulator, starting up takes longer than the work would.
	for work, start := modes[os.Args[1]], used(); used() < 200e6+3*start; {
		work()
	}
}
