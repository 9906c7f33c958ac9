package queue

import (
	"database/sql"
	"slices"
	"sync"

	"github.com/txlock/txlock/internal/lock"
)

// pinned lists, for each pool, the connections that long locks occupy. It is
// global because several Lockers may share a pool.
var pinned = struct {
	sync.Mutex

	pools map[*sql.DB]*pins
}{pools: make(map[*sql.DB]*pins)}

type pins struct {
	all   []*Pin
	freed chan struct{}
}

// Pin is a connection that a long lock occupies.
type Pin struct {
	DB     *sql.DB
	IDs    []lock.ID // what it holds or waits for, if that is known
	Shared bool      // its lock can overlap with other shared ones
}

// Place counts p's connection as occupied and returns nil, unless that would
// make more than limit. Then it returns a channel that closes when one is
// freed. A limit below 1 is none.
func (p *Pin) Place(limit int) (freed <-chan struct{}) {
	pinned.Lock()
	defer pinned.Unlock()
	pool := pinned.pools[p.DB]
	if pool == nil {
		pool = new(pins)
		pinned.pools[p.DB] = pool
	}
	if limit > 0 && len(pool.all) >= limit {
		return pool.next()
	}
	pool.all = append(pool.all, p)
	return nil
}

// Disown says that p's lock is gone, while its connection is still occupied.
func (p *Pin) Disown() { p.change(func(*pins) { p.IDs = nil }) }

// Remove undoes a [Pin.Place] that returned nil.
func (p *Pin) Remove() {
	p.change(func(pool *pins) {
		if pool.all = slices.DeleteFunc(pool.all, func(other *Pin) bool { return other == p }); len(pool.all) == 0 {
			delete(pinned.pools, p.DB)
		}
	})
}

func (p *Pin) change(apply func(*pins)) {
	pinned.Lock()
	defer pinned.Unlock()
	pool := pinned.pools[p.DB]
	if pool == nil {
		return
	}
	apply(pool)
	if pool.freed != nil {
		close(pool.freed)
		pool.freed = nil
	}
}

// Conflict returns nil unless a pin on db excludes a lock on ids, which are
// sorted. Then it returns a channel that closes when that may have changed.
func Conflict(db *sql.DB, ids []lock.ID, shared bool) (freed <-chan struct{}) {
	pinned.Lock()
	defer pinned.Unlock()
	pool := pinned.pools[db]
	if pool == nil {
		return nil
	}
	for _, p := range pool.all {
		if (!shared || !p.Shared) && lock.Overlap(p.IDs, ids) {
			return pool.next()
		}
	}
	return nil
}

func (p *pins) next() <-chan struct{} {
	if p.freed == nil {
		p.freed = make(chan struct{})
	}
	return p.freed
}
