package txlocktest

import (
	"context"
	"database/sql"
	"slices"
	"sync"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/adapter"
	"github.com/txlock/txlock/internal/lock"
)

// Fake returns a mock database on which locks need no expectation, so that a
// sqlmock test still passes when its code starts to lock. An optional matcher
// replaces sqlmock's regexp matcher.
//
// Transaction locks, Transact, Do and sessions keep their keys in memory. They
// exclude each other, wait, time out and end as they do on a server. The mock
// sees the code's own statements, with BEGIN, COMMIT and ROLLBACK, and sees a row
// lock as plain SQL, such as "SELECT … FOR UPDATE". So do not use this package's
// expectations with it, except those for leases.
//
// A Transact that does not get its key needs no expectation. It may have
// ExpectBegin and ExpectRollback, unless it waits behind another caller.
//
// As on a server, a lock that is taken after the snapshot gives
// [txlock.ErrStaleSnapshot], and MySQL and MariaDB default to REPEATABLE READ.
func Fake(dialect txlock.Dialect, matcher ...sqlmock.QueryMatcher) (*sql.DB, sqlmock.Sqlmock, *Locks, error) {
	locks := &Locks{dialect: lock.Dialect(dialect), changed: make(chan struct{}), waiting: make(map[*fakeConn]lock.Request)}
	begins := new(mockBegins)
	db, mock, err := open(dialect, matcher, func(inner absorber) sqlmockConn {
		return &fakeConn{sqlmockConn: inner, locks: locks, begins: begins}
	})
	if err != nil {
		return nil, nil, nil, err
	}
	return db, mock, locks, nil
}

// Locks holds the keys of a database that [Fake] opened. It is safe for
// concurrent use.
type Locks struct {
	dialect lock.Dialect

	mu      sync.Mutex
	holds   []*hold
	waiting map[*fakeConn]lock.Request
	changed chan struct{} // closed and replaced when a hold ends
	taken   []txlock.Key
}

// Hold has somebody else take key exclusively, until release is called. It waits
// if the code under test holds key, and panics if key is invalid. Of a key with
// a [txlock.Limit] it takes one slot. Calling release again does nothing.
func (l *Locks) Hold(key txlock.Key) (release func()) {
	if !key.Valid() {
		panic("txlocktest: an invalid key cannot be held")
	}
	// With no limit, no context and no connection to be in a cycle, this cannot fail.
	granted, _ := l.acquire(context.Background(), nil, lock.Request{IDs: []lock.ID{adapter.Core.ID(key).On(l.dialect)}}, false)
	return func() { l.release(func(h *hold) bool { return h == granted[0] }) }
}

// Taken returns the keys that the code under test has been granted so far, in
// order, whether or not it still holds them. A key appears once for each call.
func (l *Locks) Taken() []txlock.Key {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.taken)
}
