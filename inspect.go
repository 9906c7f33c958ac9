package txlock

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
)

// LockInfo is one session that holds a key or waits for it. What the server
// does not show is left zero.
type LockInfo struct {
	Key         Key // numbers only; find a named key with [Key.Equal], and a [MySQLName] by its [Name]
	Mode        Mode
	Granted     bool
	PID         int64 // the backend's process id, or MySQL's connection id
	User        string
	Application string
	Waited      time.Duration // zero if granted
	BlockedBy   []int64       // PIDs; PostgreSQL also lists earlier waiters
}

// Locks lists the advisory locks of this database, by key, with a key's holders
// before its waiters and the longest wait first. Callers that still queue
// inside a process are not on the server, and so not in the list.
//
// On MySQL it needs the SELECT privilege on performance_schema, and on MariaDB
// the metadata_lock_info plugin. Without them, and on SQLite, it gives
// [errors.ErrUnsupported] and names what is missing. A [MySQLName] is not listed
// there, as it belongs to no database; ask [Locker.Holders].
func (l *Locker) Locks(ctx context.Context) ([]LockInfo, error) {
	const subject = "list locks"
	d, e, err := l.sessionEngine(ctx, subject)
	if err != nil {
		return nil, err
	}
	holders, err := e.Locks(ctx, l.pool)
	return describe(holders), engine.Explain(ctx, subject, engine.CheckDialect(d, err), false)
}

// Holders lists the sessions that hold key, without taking it. It needs no
// privilege or plugin, and on MySQL and MariaDB gives only the PID.
func (l *Locker) Holders(ctx context.Context, key Key) ([]LockInfo, error) {
	if !key.valid {
		return nil, subjectOf(key).InvalidKey()
	}
	d, e, err := l.sessionEngine(ctx, subjectOf(key))
	if err != nil {
		return nil, err
	}
	holders, err := e.Holders(ctx, l.pool, key.id.On(d))
	for i := range holders {
		holders[i].ID = key.id // so that a MySQLName is Equal to it on every engine
	}
	return describe(holders), engine.Explain(ctx, subjectOf(key), engine.CheckDialect(d, err), false)
}

func describe(holders []lock.Holder) []LockInfo {
	var infos []LockInfo
	for _, h := range holders {
		info := LockInfo{
			Key: Key{id: h.ID, valid: true}, Granted: h.Granted, PID: h.PID,
			User: h.User, Application: h.Application, Waited: h.Waited, BlockedBy: h.BlockedBy,
		}
		if h.Shared {
			info.Mode = Shared
		}
		infos = append(infos, info)
	}
	rank := map[bool]int{true: 0, false: 1}
	slices.SortFunc(infos, func(a, b LockInfo) int {
		return cmp.Or(a.Key.Compare(b.Key), cmp.Compare(rank[a.Granted], rank[b.Granted]), cmp.Compare(b.Waited, a.Waited), cmp.Compare(a.PID, b.PID))
	})
	return infos
}
