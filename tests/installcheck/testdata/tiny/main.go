// Tiny imports the root package and nothing else.
package main

import (
	"fmt"

	"github.com/txlock/txlock"
)

func main() { fmt.Println(txlock.Name("nightly-report").ID()) }
