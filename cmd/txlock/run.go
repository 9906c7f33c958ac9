package main

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
)

const (
	runSynopsis = "txlock run [flags] KEY -- COMMAND [ARG...]"
	runHelp     = "Usage: " + runSynopsis + `

Takes the lock, runs the command and releases the lock. It waits for as long as it
takes unless told otherwise. Signals are passed on. If the lock is lost, the
command and its children get SIGTERM, and SIGKILL half a loss timeout later.

The exit code is the command's, or else:
  64     bad arguments            126    the command cannot be run
  69     the database failed      127    the command was not found
  74     the lock was lost        128+n  ended by signal n
  75     the lock is busy

A DURATION is written as 500ms, 30s or 1h30m, or as hh:mm:ss.
`
)

// job is a command and the lock to run it under.
type job struct {
	argv        []string
	key         txlock.Key
	mode        txlock.Mode
	limit       int
	wait        time.Duration
	lossTimeout time.Duration
	busyCode    int
}

func run(args []string) error {
	var keys keyArgs
	j := job{wait: time.Duration(txlock.Forever), lossTimeout: lock.DefaultLossTimeout}
	flags := newFlags("run")
	flags.SetNormalizeFunc(acceptFlockNames)
	noWait := flags.BoolP("no-wait", "n", false, "give up at once if the lock is busy (also --nonblock)")
	wait := duration(&j.wait, 0, lock.MaxWait)
	flags.Func("wait", "give up after this `DURATION`", wait)
	flags.FuncP("timeout", "w", "the same, in `SECONDS` or as a duration", orSeconds(wait))
	shared := flags.BoolP("shared", "s", false, "exclude only exclusive holders (on MySQL and MariaDB, all)")
	exclusive := flags.BoolP("exclusive", "x", false, "exclude all other holders, which is the default")
	flags.IntVar(&j.limit, "limit", 1, "let `N` holders have the key at once")
	flags.IntVarP(&j.busyCode, "busy-exit-code", "E", exitBusy, "exit with this `CODE` on giving up; 0 also silences the message")
	flags.Func("loss-timeout", "take the lock as lost when the server is silent for this `DURATION` (default "+j.lossTimeout.String()+")",
		duration(&j.lossTimeout, 100*time.Millisecond, time.Hour))
	open := dsnFlag(flags)
	keys.declare(flags)
	if err := parseFlags(flags, args, runHelp); err != nil {
		return err
	}
	dash := flags.ArgsLenAtDash()
	switch {
	case dash < 0 || dash == flags.NArg():
		return failf(exitUsage, "expected -- and a command; usage: %s", runSynopsis)
	case *noWait && (flags.Changed("wait") || flags.Changed("timeout")):
		return failf(exitUsage, "--no-wait contradicts --wait and --timeout; give one")
	case *shared && *exclusive:
		return failf(exitUsage, "--shared and --exclusive contradict each other; give one")
	case j.limit < 1 || j.limit > txlock.MaxLimit:
		return failf(exitUsage, "--limit must lie between 1 and %d", txlock.MaxLimit)
	case *shared && j.limit > 1:
		return failf(exitUsage, "--shared admits any number of holders, which contradicts --limit; give one")
	case j.busyCode < 0 || j.busyCode > 255:
		return failf(exitUsage, "--busy-exit-code must lie between 0 and 255")
	}
	key, err := keys.only(flags.Args()[:dash], runSynopsis)
	if err != nil {
		return err
	}
	j.key, j.argv = key.Key, flags.Args()[dash:]
	if *noWait {
		j.wait = 0
	}
	if *shared {
		j.mode = txlock.Shared
	}
	db, err := open()
	if err != nil {
		return err
	}
	defer db.Close()
	if err := keys.checkEngine(db); err != nil {
		return err
	}
	// A typing error should not show only after a long wait.
	if _, err := locate(j.argv[0]); err != nil {
		return err
	}
	return j.run(db)
}

func (j job) run(db *sql.DB) error {
	signals := catch(relayed...)
	ctx, endWait := interruptible(signals)
	var outcome error
	err := connect(ctx, db)
	if err == nil {
		err = txlock.New(db).Do(ctx, j.key, func(held context.Context) error {
			if endWait() == nil {
				outcome = launch(held, j.argv, signals, j.lossTimeout)
			}
			return nil
		}, j.mode, txlock.Limit(j.limit), txlock.Timeout(j.wait), txlock.LossTimeout(j.lossTimeout))
	}
	if interrupted := endWait(); interrupted != nil {
		return interrupted
	}
	switch {
	case err == nil:
		return outcome
	case errors.Is(err, txlock.ErrLockLost) && outcome == nil:
		return failf(exitLost, "%v; the command succeeded, but may have finished without the lock", err)
	case errors.Is(err, txlock.ErrLockLost):
		return failf(exitLost, "%v; the command was stopped", err)
	case errors.Is(err, txlock.ErrNotAcquired) && j.busyCode == 0:
		return nil
	case errors.Is(err, txlock.ErrNotAcquired):
		return failure{j.busyCode, err.Error()}
	}
	return err
}

// interruptible returns a context that the first signal cancels, until end is
// called. end returns that signal as a failure, and leaves later ones unread.
func interruptible(signals <-chan os.Signal) (ctx context.Context, end func() error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	ended, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		select {
		case sig := <-signals:
			cancel(endedBy(sig))
		case <-ended:
		}
	}()
	return ctx, func() error {
		select {
		case ended <- struct{}{}:
		case <-done:
		}
		<-done
		return context.Cause(ctx)
	}
}
