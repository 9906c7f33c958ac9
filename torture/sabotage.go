package main

import (
	"context"
	"fmt"
	"slices"
)

// A sabotage breaks the workers' locks on purpose, to show that the checks can fail.
type sabotage string

const (
	noLock        sabotage = "no-lock"         // XactLock is left out
	extraSlot     sabotage = "extra-slot"      // Limit(n) is Limit(n+1)
	earlyRelease  sabotage = "early-release"   // named locks are released before the commit
	beginWithLock sabotage = "begin-with-lock" // see transactInOneMessage
)

// breaks lists the engines on which each sabotage has an effect.
var breaks = map[sabotage][]string{
	noLock:        {"postgres", "promotion", "pgpool", "mariadb", "switchover", "mysql"},
	extraSlot:     {"postgres", "promotion", "pgpool", "mariadb", "switchover", "mysql"},
	earlyRelease:  {"mariadb", "switchover", "mysql"},
	beginWithLock: {"pgpool"},
}

func (s sabotage) check(engine string) error {
	switch on := breaks[s]; {
	case s == "":
		return nil
	case on == nil:
		return fmt.Errorf("sabotage %q is not %s, %s, %s or %s", s, noLock, extraSlot, earlyRelease, beginWithLock)
	case !slices.Contains(on, engine):
		return fmt.Errorf("sabotage %s breaks nothing on %s; choose -engines from %v", s, engine, on)
	}
	return nil
}

// transactInOneMessage is a Transact that sends BEGIN and the lock together. It
// does hold the lock, but Pgpool-II goes on sending its reads to the standby.
func transactInOneMessage(ctx context.Context, c sqlClient, key int, fn func(context.Context, querier) error) error {
	ctx = context.WithoutCancel(ctx)
	conn, err := c.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	tx := c.on(conn)
	if err = tx.exec(ctx, fmt.Sprintf("BEGIN; SELECT pg_advisory_xact_lock(%d)", key)); err == nil {
		err = fn(ctx, tx)
	}
	if err != nil {
		_ = tx.exec(ctx, "ROLLBACK")
		return err
	}
	return tx.exec(ctx, "COMMIT")
}
