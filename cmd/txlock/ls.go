package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/txlock/txlock"
)

const listHelp = `Usage: txlock ls [flags] [KEY...]

Lists the database's locks, or only those for the given keys: each key's holders,
and its waiters beneath them. The server knows keys by number, so a name is shown
only if it is among the arguments.
`

// listing is the state of one key. Its number is a string, as JavaScript would
// round 64 bits.
type listing struct {
	Key     string    `json:"key"`
	Name    string    `json:"name,omitempty"`
	Holders []session `json:"holders"`
	Waiters []waiter  `json:"waiters"` // nil if the server hides them
}

type session struct {
	PID         int64  `json:"pid"`
	Mode        string `json:"mode"`
	User        string `json:"user"`
	Application string `json:"application"`
}

type waiter struct {
	session
	WaitedMillis int64   `json:"waited_ms"`
	BlockedBy    []int64 `json:"blocked_by"`
}

func list(args []string) error {
	var keys keyArgs
	flags := newFlags("ls")
	asJSON := flags.Bool("json", false, "print a JSON array with an object for each key")
	open := dsnFlag(flags)
	keys.declare(flags)
	if err := parseFlags(flags, args, listHelp); err != nil {
		return err
	}
	if err := keys.addBare(flags.Args()); err != nil {
		return err
	}
	db, err := open()
	if err != nil {
		return err
	}
	defer db.Close()
	if err := keys.checkEngine(db); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := connect(ctx, db); err != nil {
		return err
	}
	listings, err := inspect(ctx, db, keys)
	if err != nil {
		return err
	}
	if !*asJSON {
		return output(table(listings))
	}
	encoded, err := json.MarshalIndent(listings, "", "  ")
	if err != nil {
		return err
	}
	return output(printableJSON(string(encoded)) + "\n")
}

// inspect lists keys, or all of the database's if there are none.
func inspect(ctx context.Context, db *sql.DB, keys keyArgs) ([]listing, error) {
	slices.SortStableFunc(keys, func(a, b keyArg) int { return a.Compare(b.Key) })
	// MySQL names sort last. They belong to no database, so Locks leaves them out.
	var names keyArgs
	if i := slices.IndexFunc(keys, func(key keyArg) bool { return key.flag == mysqlNameFlag }); i >= 0 && isMySQL(db) {
		keys, names = keys[:i], slices.CompactFunc(keys[i:], func(a, b keyArg) bool { return a.Equal(b.Key) })
	}
	locker, listings := txlock.New(db), []listing{}
	if len(keys) > 0 || len(names) == 0 {
		var err error
		if listings, err = inspectNumbers(ctx, locker, keys); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		holders, err := locker.Holders(ctx, name.Key)
		if err != nil {
			return nil, err
		}
		for _, l := range gather(holders, keyArgs{name}, nil) {
			l.Key = "mysql:" + name.name
			listings = append(listings, l)
		}
	}
	return listings, nil
}

// inspectNumbers takes keys in their order.
func inspectNumbers(ctx context.Context, locker *txlock.Locker, keys keyArgs) ([]listing, error) {
	infos, err := locker.Locks(ctx)
	switch {
	case !errors.Is(err, errors.ErrUnsupported):
		return gather(infos, keys, []waiter{}), err
	case len(keys) == 0:
		return nil, fmt.Errorf("%w; txlock ls KEY shows a key's holder without that", err)
	}
	warn("showing only the holders' ids, and no waiters: " + strings.TrimPrefix(err.Error(), "txlock: "))
	for i, key := range keys {
		if i > 0 && key.Equal(keys[i-1].Key) {
			continue
		}
		holders, err := locker.Holders(ctx, key.Key)
		if err != nil {
			return nil, err
		}
		infos = append(infos, holders...)
	}
	return gather(infos, keys, nil), nil
}

// gather groups infos, which are in order of key. With keys it keeps only those.
func gather(infos []txlock.LockInfo, keys keyArgs, noWaiters []waiter) []listing {
	wanted := make(map[string]string)
	for _, key := range keys {
		wanted[number(key.Key)] = cmp.Or(wanted[number(key.Key)], key.name)
	}
	listings := []listing{}
	for _, info := range infos {
		key := number(info.Key)
		name, ok := wanted[key]
		if !ok && len(keys) > 0 {
			continue
		}
		if len(listings) == 0 || listings[len(listings)-1].Key != key {
			listings = append(listings, listing{key, name, []session{}, noWaiters})
		}
		l, s := &listings[len(listings)-1], session{info.PID, info.Mode.String(), info.User, info.Application}
		if info.Granted {
			l.Holders = append(l.Holders, s)
		} else {
			l.Waiters = append(l.Waiters, waiter{s, info.Waited.Milliseconds(), append([]int64{}, info.BlockedBy...)})
		}
	}
	return listings
}

func table(listings []listing) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cmp.Or(printable(cell), "-")
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	row("KEY", "STATE", "MODE", "PID", "USER", "APPLICATION", "WAITED", "BLOCKED BY")
	for _, l := range listings {
		label := l.Key
		if l.Name != "" {
			label = l.Name + " (" + l.Key + ")"
		}
		for _, h := range l.Holders {
			row(label, "holds", h.Mode, strconv.FormatInt(h.PID, 10), h.User, h.Application, "", "")
		}
		for _, s := range l.Waiters {
			waited := (time.Duration(s.WaitedMillis) * time.Millisecond).Round(100 * time.Millisecond)
			row("  "+label, "waits", s.Mode, strconv.FormatInt(s.PID, 10), s.User, s.Application,
				waited.String(), strings.Trim(fmt.Sprint(s.BlockedBy), "[]"))
		}
	}
	_ = w.Flush() // A strings.Builder does not fail.
	return b.String()
}
