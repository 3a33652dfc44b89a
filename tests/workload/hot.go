// Spends its time in hot(), on a goroutine.
package main

//go:noinline
func hot(turns int) int {
	x := 1
	for i := 0; i < turns; i++ {
		x = x*31 + i
	}
	return x
}

func main() { println(hot(5e8)) }
