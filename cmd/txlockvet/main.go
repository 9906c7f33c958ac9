// Command txlockvet finds database locks that protect nothing. It is useful on
// hand-written SQL as well as on code that uses txlock.
//
//	txlockvet ./...
//	go vet -vettool="$(command -v txlockvet)" ./...
//
// Package [lockcheck] has the analyzer, and lists what it reports.
package main

import (
	"golang.org/x/tools/go/analysis/singlechecker"

	"github.com/txlock/txlock/cmd/txlockvet/lockcheck"
)

func main() { singlechecker.Main(lockcheck.Analyzer) }
