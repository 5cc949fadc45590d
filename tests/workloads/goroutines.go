// Goroutines whose stacks grow, and so move, while probed functions are on them.
package main

import (
	"fmt"
	"runtime"
)

//go:noinline
func bottom() int {
	runtime.Gosched()
	return 1
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return bottom()
	}
	var ballast [64]int
	ballast[depth%64] = 1
	return descend(depth-1) + ballast[depth*65%64]
}

//go:noinline
func worker(results chan<- int) {
	results <- descend(1009)
}

func main() {
	results := make(chan int)
	for i := 0; i < 7; i++ {
		go worker(results)
	}
	sum := 0
	for i := 0; i < 7; i++ {
		sum += <-results
	}
	fmt.Println(sum)
}
