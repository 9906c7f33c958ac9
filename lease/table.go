package lease

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// Schema returns the one statement that [Store.Migrate] runs, for a migration
// tool. An empty table stands for the default.
func Schema(dialect txlock.Dialect, table Table) (string, error) {
	s := defaultSettings
	if s.dialect = lock.Dialect(dialect); table != "" {
		s.table = string(table)
	}
	problem := s.tableProblem()
	if dialect == 0 {
		problem = "the dialect must be Postgres, MySQL, MariaDB or SQLite"
	}
	if problem != "" {
		return "", lock.Subject("lease schema").Refuse(problem)
	}
	return engine.LeasesFor(s.dialect, s.table).Schema(), nil
}

// Migrate creates the store's table if it is missing. Any number of processes
// may call it at once, and at every start. Once the table exists it needs no
// privilege to create one.
//
// A table that queries already see, anywhere on PostgreSQL's search path or in an
// attached SQLite database, is not missing. If they could see two under the
// store's name, Migrate gives [errors.ErrUnsupported] and names them.
func (s *Store) Migrate(ctx context.Context) error {
	const name lock.Subject = "migrate leases"
	if err := s.check(ctx, name); err != nil {
		return err
	}
	created := s.persist(ctx, func(t *table) error { return t.Create(ctx, s.db) })
	if lock.Is(created, lock.Replica) || lock.Is(created, lock.Unsupported) {
		return report(ctx, name, created)
	}
	switch err := s.persist(ctx, func(t *table) error { return t.Check(ctx, s.db) }); {
	case err == nil:
		return nil
	case lock.Is(err, lock.Unsupported):
		return report(ctx, name, err)
	case created != nil:
		return report(ctx, name, causeOf(created))
	default:
		return report(ctx, name, &lock.Failure{Err: causeOf(err),
			Reason: s.defaults.table + " cannot be read as a lease table; if the name is taken, pass another with lease.Table"})
	}
}

// causeOf drops an explanation, which might advise calling Migrate.
func causeOf(err error) error {
	if f := lock.FailureOf(err); f != nil && f.Err != nil {
		return f.Err
	}
	return err
}

// Info describes a live lease. Its times are by the database's clock.
type Info struct {
	Key      txlock.Key // with its name, unless that has over 200 bytes or is not text
	Fence    int64
	Acquired time.Time
	Expires  time.Time
}

// List returns the leases that have neither expired nor been released, oldest
// first. It takes no lock, and shows no token.
func (s *Store) List(ctx context.Context) ([]Info, error) {
	const name lock.Subject = "list leases"
	if err := s.check(ctx, name); err != nil {
		return nil, err
	}
	var rows []lock.LeaseRow
	if err := s.persist(ctx, func(t *table) (err error) {
		rows, err = t.List(ctx, s.db)
		return err
	}); err != nil {
		return nil, report(ctx, name, err)
	}
	leases := make([]Info, len(rows))
	for i, row := range rows {
		leases[i] = Info{keyOf(row), row.Fence, time.UnixMicro(row.Acquired).UTC(), time.UnixMicro(row.Expires).UTC()}
	}
	slices.SortStableFunc(leases, func(a, b Info) int { return a.Acquired.Compare(b.Acquired) })
	return leases, nil
}

// keyOf returns row's key, made from its name if that still yields it.
func keyOf(row lock.LeaseRow) txlock.Key {
	id, ok := lock.ParseID(row.Key)
	if !ok {
		return txlock.Key{}
	}
	for _, key := range [...]txlock.Key{txlock.Name(row.Name), txlock.HashText(row.Name)} {
		if key.Valid() && lock.IDOf(key) == id {
			return key
		}
	}
	if id.Pair {
		return txlock.Pair(id.Halves())
	}
	return txlock.ID(id.N)
}

const (
	// prunePage bounds how many rows one statement reads and keeps locked.
	prunePage = 1000
	// beforeEveryKey sorts before the digits and the minus sign.
	beforeEveryKey = "!"
)

// Prune deletes the rows of keys that are free, and returns how many. A key
// otherwise keeps its row for good, so call it now and then if keys come and
// go. It is safe at any time: fences keep growing, and it spares a row that is
// guarded or whose [Store.Once] period is still running.
//
// On SQLite it gives [txlock.ErrTimeout] after a second without the write lock.
func (s *Store) Prune(ctx context.Context) (int64, error) {
	const name lock.Subject = "prune leases"
	if err := s.check(ctx, name); err != nil {
		return 0, err
	}
	var floor, total int64
	after, progress := beforeEveryKey, time.Now()
	err := s.persist(ctx, func(t *table) (err error) {
		if floor == 0 {
			if floor, err = t.RaiseFloor(ctx, s.db); err != nil {
				floor = 0
			}
		}
		for err == nil && floor > 0 && after != "" {
			var (
				deleted int64
				next    string
			)
			if deleted, next, err = t.Prune(ctx, s.db, floor, after, prunePage); err == nil {
				total, after, progress = total+deleted, next, time.Now()
			}
		}
		if errors.Is(t.explain(err), lock.ErrAgain) && time.Since(progress) > patience {
			return &lock.Failure{Outcome: lock.TimedOut, Reason: "the database stayed busy; try again later", Err: err}
		}
		return err
	})
	return total, report(ctx, name, err)
}
