package main

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/interop"
)

const keyHelp = `KEY is a name, such as nightly-report or account:42, or one of the flags from
--name on. A bare 42 or 1,2 could mean two locks and is refused.
`

// keyArg is a key as the command line gave it.
type keyArg struct {
	txlock.Key
	name string // empty for numbers
	call string // the Go expression for the same key
	flag string // the flag that gave it, if it is made from text
}

const (
	extendedFlag  = "hashtextextended"
	mysqlNameFlag = "mysql-name"
)

// A textKey is a way to make a key from text.
type textKey struct {
	flag, usage string
	call        string // the Go expression, with %q for the text
	key         func(string) txlock.Key
}

var (
	nameKey  = textKey{"name", "the key is this `NAME`, whatever it looks like", "txlock.Name(%q)", txlock.Name}
	textKeys = []textKey{
		{mysqlNameFlag, "the key is `NAME` on the whole server, as in GET_LOCK('NAME', …)", "txlock.MySQLName(%q)", txlock.MySQLName},
		{"hashtext", "the key is hashtext of `TEXT`, as in pg_advisory_lock(hashtext('TEXT'))", "txlock.HashText(%q)", txlock.HashText},
		extendedKey(0),
	}
	interopKeys = []textKey{
		{"rails", "the key is that of with_advisory_lock for `NAME`", "interop.Rails(%q)", interop.Rails},
		{"django-pglock", "the key is that of django-pglock for `NAME`", "interop.DjangoPglock(%q)", interop.DjangoPglock},
		{"distributed-lock", "the key is that of .NET's DistributedLock for `NAME`", "interop.DistributedLock(%q)", interop.DistributedLock},
	}
)

func extendedKey(seed int64) textKey {
	return textKey{extendedFlag, "the key is hashtextextended of `TEXT`", fmt.Sprintf("txlock.HashTextExtended(%%q, %d)", seed),
		func(s string) txlock.Key { return txlock.HashTextExtended(s, seed) }}
}

func (t textKey) of(s string) keyArg { return keyArg{t.key(s), s, fmt.Sprintf(t.call, s), t.flag} }

// number returns "42" or "1,2".
func number(key txlock.Key) string { return lock.IDOf(key).String() }

// keyArgs collects the keys of one command line.
type keyArgs []keyArg

func (k *keyArgs) declare(flags *pflag.FlagSet) {
	declareText := func(kinds ...textKey) {
		for _, kind := range kinds {
			flags.Func(kind.flag, kind.usage, func(s string) error { return k.addText(kind, s) })
		}
	}
	declareText(nameKey)
	flags.Func("id", "the key is the number `N`, as in pg_advisory_lock(N)", k.addID)
	flags.Func("pair", "the key is the pair `A,B`, as in pg_advisory_lock(A, B)", k.addPair)
	declareText(textKeys...)
	flags.Func("seed", "the --hashtextextended before it has the seed `N` (default 0)", k.setSeed)
	declareText(interopKeys...)
}

func (k *keyArgs) addText(kind textKey, s string) error {
	key := kind.of(s)
	if !key.Valid() {
		return failf(exitUsage, "the key is empty")
	}
	*k = append(*k, key)
	return nil
}

func (k *keyArgs) setSeed(s string) error {
	if len(*k) == 0 || (*k)[len(*k)-1].flag != extendedFlag {
		return failf(exitUsage, "write it after --hashtextextended TEXT")
	}
	seed, err := parseInt64(s)
	if err != nil {
		return err
	}
	last := &(*k)[len(*k)-1]
	*last = extendedKey(seed).of(last.name)
	return nil
}

func (k *keyArgs) addID(s string) error {
	n, err := parseInt64(s)
	if err != nil {
		return err
	}
	*k = append(*k, keyArg{Key: txlock.ID(n), call: fmt.Sprintf("txlock.ID(%d)", n)})
	return nil
}

func parseInt64(s string) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 64)
	if err != nil {
		return 0, failf(exitUsage, "write a whole decimal number that fits a signed 64-bit integer")
	}
	return n, nil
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
	numeric = regexp.MustCompile(`^\(?\s*[-+]?\d+\s*(,\s*[-+]?\d+\s*)?\)?$`)
	sqlCall = regexp.MustCompile(`(?i)^(hashtext|hashtextextended|get_lock)\(.*\)$`)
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
		case sqlCall.MatchString(arg):
			return failf(exitUsage, "the key %q looks like SQL; give its text to --hashtext, --hashtextextended or --mysql-name, or write --name before it", arg)
		case arg != strings.TrimSpace(arg):
			return failf(exitUsage, "the key %q starts or ends with white space, which makes it another lock; remove that, or write --name before it", arg)
		}
		if err := k.addText(nameKey, arg); err != nil {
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

// checkEngine refuses another library's key on MySQL, where it would lock
// without excluding that library.
func (k *keyArgs) checkEngine(db *sql.DB) error {
	for _, key := range *k {
		if isMySQL(db) && slices.ContainsFunc(interopKeys, func(kind textKey) bool { return kind.flag == key.flag }) {
			return failf(exitUsage, "--%s is a key on PostgreSQL; on MySQL and MariaDB give --mysql-name the name that the other program passes to GET_LOCK", key.flag)
		}
	}
	return nil
}
