package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

const keyHelp = `KEY is a name, such as nightly-report or account:42, or one of the flags --name,
--id, --pair and --hashtext. A bare 42 or 1,2 could mean two locks and is refused.
`

// keyArg is a key as the command line gave it.
type keyArg struct {
	txlock.Key
	name string // empty for numbers
	call string // the Go expression for the same key
}

// number returns "42" or "1,2".
func number(key txlock.Key) string { return lock.IDOf(key).String() }

// keyArgs collects the keys of one command line.
type keyArgs []keyArg

func (k *keyArgs) declare(flags *pflag.FlagSet) {
	flags.Func("name", "the key is this `NAME`, whatever it looks like", k.addName)
	flags.Func("id", "the key is the number `N`, as in pg_advisory_lock(N)", k.addID)
	flags.Func("pair", "the key is the pair `A,B`, as in pg_advisory_lock(A, B)", k.addPair)
	flags.Func("hashtext", "the key is hashtext of `TEXT`, as in pg_advisory_lock(hashtext('TEXT'))", k.addHashText)
}

func (k *keyArgs) addName(s string) error     { return k.addText("Name", txlock.Name(s), s) }
func (k *keyArgs) addHashText(s string) error { return k.addText("HashText", txlock.HashText(s), s) }

func (k *keyArgs) addText(function string, key txlock.Key, s string) error {
	if !key.Valid() {
		return failf(exitUsage, "the key is empty")
	}
	*k = append(*k, keyArg{key, s, fmt.Sprintf("txlock.%s(%q)", function, s)})
	return nil
}

func (k *keyArgs) addID(s string) error {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 64)
	if err != nil {
		return failf(exitUsage, "write a whole decimal number that fits a signed 64-bit integer")
	}
	*k = append(*k, keyArg{Key: txlock.ID(n), call: fmt.Sprintf("txlock.ID(%d)", n)})
	return nil
}

func (k *keyArgs) addPair(s string) error {
	first, second, _ := strings.Cut(s, ",")
	id, ok := lock.ParseID(strings.Trim(first, " \t(") + "," + strings.Trim(second, " \t\r\n)"))
	if !ok {
		return failf(exitUsage, "write two whole decimal numbers that fit signed 32-bit integers, such as 1,2")
	}
	a, b := id.Halves()
	*k = append(*k, keyArg{Key: txlock.Pair(a, b), call: fmt.Sprintf("txlock.Pair(%d, %d)", a, b)})
	return nil
}

var (
	numeric  = regexp.MustCompile(`^\(?\s*[-+]?\d+\s*(,\s*[-+]?\d+\s*)?\)?$`)
	hashCall = regexp.MustCompile(`(?i)^hashtext\(.*\)$`)
)

// addBare adds names, but none that was likely meant as something else: that
// would lock without excluding the other party.
func (k *keyArgs) addBare(args []string) error {
	for _, arg := range args {
		switch {
		case credentials.MatchString(arg):
			return failf(exitUsage, "a key looks like a database address; give that in --dsn or DATABASE_URL, or write --name before it")
		case numeric.MatchString(arg):
			return ambiguous(arg)
		case hashCall.MatchString(arg):
			return failf(exitUsage, "the key %q looks like SQL; write --hashtext TEXT, or --name before it", arg)
		case arg != strings.TrimSpace(arg):
			return failf(exitUsage, "the key %q starts or ends with white space, which makes it another lock; remove that, or write --name before it", arg)
		}
		if err := k.addName(arg); err != nil {
			return err
		}
	}
	return nil
}

func ambiguous(arg string) error {
	flag := "--id"
	if strings.Contains(arg, ",") {
		flag = "--pair"
	}
	return failf(exitUsage, "the key %q could mean two locks; write %s %[1]q for pg_advisory_lock(%[3]s), or --name %[1]q for txlock.Name(%[1]q)",
		arg, flag, strings.Trim(arg, "()"))
}

// only returns the one key among the flags and args.
func (k *keyArgs) only(args []string, synopsis string) (keyArg, error) {
	if err := k.addBare(args); err != nil {
		return keyArg{}, err
	}
	if len(*k) != 1 {
		return keyArg{}, failf(exitUsage, "expected one key and got %d; usage: %s", len(*k), synopsis)
	}
	return (*k)[0], nil
}
