package txlocktest

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"reflect"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// leaseCall is an operation on a lease table.
type leaseCall uint8

const (
	leaseMigrate leaseCall = iota
	leaseAcquire
	leaseExtend
	leaseRelease
	leaseGuard
	leaseList
	leasePrune
)

// answers has, for each engine and call, the rows that let the call succeed at
// once, in the order of its queries. SQLite first reads its busy timeout, and is
// told the one that it wants.
var answers = map[lock.Dialect]map[leaseCall][][]sqldriver.Value{
	lock.Postgres: {leaseMigrate: {{0, ""}, {0, ""}}, leaseAcquire: {{1}}, leaseGuard: {{true, false}}, leasePrune: {{0}}},
	lock.MySQL:    {leaseAcquire: {{1, true, true, true, false, 0}}, leaseGuard: {{true, false}}, leaseList: {{0}}, leasePrune: {{0}, {0}}},
	lock.SQLite: {
		leaseMigrate: {{5}, {0, ""}, {5}, {0, ""}}, leaseAcquire: {{5}, {1, true, true, true, false}}, leaseExtend: {{5}}, leaseRelease: {{5}},
		leaseGuard: {{0}}, leaseList: {{5}}, leasePrune: {{5}, {0}},
	},
}

// step is a statement with its answer, which is nil if it is executed.
type step struct {
	lock.Statement

	row []sqldriver.Value
}

// recordLease runs call on the engine itself, and returns what that sends.
func recordLease(d lock.Dialect, table string, call leaseCall, c lock.Claim) []step {
	ctx, leases, r := context.Background(), engine.LeasesFor(d, table), &recorder{answers: answers[d.Family()][call]}
	var err error
	switch call {
	case leaseMigrate:
		if err = leases.Create(ctx, r); err == nil {
			err = leases.Check(ctx, r)
		}
	case leaseAcquire:
		_, err = leases.Acquire(ctx, r, c)
	case leaseExtend:
		err = leases.Extend(ctx, r, c)
	case leaseRelease:
		err = leases.Release(ctx, r, c)
	case leaseGuard:
		err = leases.Guard(ctx, r, c)
	case leaseList:
		_, err = leases.List(ctx, r)
	case leasePrune:
		_, err = leases.RaiseFloor(ctx, r)
	}
	if err != nil {
		panic(fmt.Sprint("txlocktest: the lease statements no longer fit their answers: ", err))
	}
	return r.steps
}

// recorder is a pool, and its connection, that notes each statement.
type recorder struct {
	driver.Pool

	answers [][]sqldriver.Value
	steps   []step
}

func (r *recorder) Acquire(context.Context) (driver.Conn, error) { return r, nil }
func (*recorder) Release(bool)                                   {}

func (r *recorder) Exec(_ context.Context, query string, args ...any) (int64, error) {
	r.steps = append(r.steps, step{Statement: lock.Statement{SQL: query, Args: args}})
	return 1, nil
}

func (r *recorder) Query(_ context.Context, s lock.Statement, _ func(driver.Row) error) error {
	r.steps = append(r.steps, step{Statement: s})
	return nil
}

func (r *recorder) ScanRow(_ context.Context, s lock.Statement, dest ...any) error {
	// The expectation may change its row.
	row := append([]sqldriver.Value(nil), r.answers[0]...)
	r.answers, r.steps = r.answers[1:], append(r.steps, step{s, row})
	for i, value := range row {
		if scanner, ok := dest[i].(sql.Scanner); ok {
			if err := scanner.Scan(value); err != nil {
				return err
			}
			continue
		}
		target := reflect.ValueOf(dest[i]).Elem()
		target.Set(reflect.ValueOf(value).Convert(target.Type()))
	}
	return nil
}
