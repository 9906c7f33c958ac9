package gormlock

import (
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine"
)

const pluginName = "txlock"

// Plugin holds one database's default options. It is optional: locks are
// guarded in the same way without it.
type Plugin struct {
	defaults []txlock.LockerOption
	strict   bool
}

// NewPlugin returns a plugin for [gorm.DB.Use]. Each default applies to the
// calls of this package that accept it as an option, and their own options
// override it. Row locks take no defaults.
func NewPlugin(defaults ...txlock.LockerOption) *Plugin {
	return &Plugin{defaults: slices.Clone(defaults)}
}

// Strict returns a copy of p that also finds the dead locks in existing code. It
// fails a plain [clause.Locking] outside a transaction, on Raw SQL or on SQLite,
// and GORM v1's "gorm:query_option", which v2 ignores. DryRun is exempt.
func (p *Plugin) Strict() *Plugin {
	return &Plugin{defaults: p.defaults, strict: true}
}

// Name implements [gorm.Plugin].
func (*Plugin) Name() string { return pluginName }

// Initialize implements [gorm.Plugin].
func (p *Plugin) Initialize(db *gorm.DB) error {
	if !p.strict {
		return nil
	}
	const name = pluginName + ":strict"
	return errors.Join(
		db.Callback().Query().Before("gorm:query").Register(name, checkStrictly),
		db.Callback().Raw().Before("gorm:raw").Register(name, checkStrictly),
		db.Callback().Row().Before("gorm:row").Register(name, checkStrictly),
	)
}

func checkStrictly(db *gorm.DB) {
	if db.DryRun || db.Error != nil {
		return
	}
	if err := deadLock(db); err != nil {
		// Row returns nil for a statement that has an error, so there the pool reports it.
		if rows, ok := db.Get("rows"); ok && rows == false {
			db.Statement.ConnPool = &lockedQuery{ConnPool: db.Statement.ConnPool, stmt: db.Statement, request: request{err: err}}
			return
		}
		_ = db.AddError(err)
	}
}

// deadLock says why the statement's own lock would do nothing, or returns nil.
func deadLock(db *gorm.DB) error {
	if _, set := db.Get("gorm:query_option"); set {
		return unsupported(`GORM v2 ignores "gorm:query_option"; use Scopes(gormlock.ForUpdate())`)
	}
	_, plain := db.Statement.Clauses[forClause].Expression.(clause.Locking)
	_, inTx := txOf(db.Statement.ConnPool)
	switch {
	case !plain:
		return nil
	case !inTx:
		return fmt.Errorf("gormlock: clause.Locking: %w", errNoTx)
	case db.Statement.SQL.Len() > 0:
		return unsupported("GORM drops clause.Locking from Raw and Exec; build the query with Where and Find")
	case !engine.HasRowLocks(familyOf(db)):
		return unsupported("GORM drops clause.Locking on SQLite; use Scopes(gormlock.ForUpdate())")
	}
	return nil
}

// withDefaults returns the dialect of db, then those defaults of its plugin
// that are of type O, then opts. The last of a kind wins.
func withDefaults[O txlock.LockerOption](db *gorm.DB, opts []O) []O {
	var defaults []txlock.LockerOption
	if p, ok := db.Plugins[pluginName].(*Plugin); ok {
		defaults = p.defaults
	}
	all := make([]O, 0, 1+len(defaults)+len(opts))
	add := func(opt txlock.LockerOption) {
		if opt, applies := opt.(O); applies {
			all = append(all, opt)
		}
	}
	add(txlock.Dialect(familyOf(db)))
	for _, opt := range defaults {
		add(opt)
	}
	return append(all, opts...)
}
