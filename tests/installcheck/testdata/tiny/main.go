// Tiny imports the root package, and the others that need no library.
package main

import (
	"fmt"

	"github.com/txlock/txlock"
	_ "github.com/txlock/txlock/httplock"
	_ "github.com/txlock/txlock/interop"
	_ "github.com/txlock/txlock/lease"
)

func main() { fmt.Println(txlock.Name("nightly-report").ID()) }
