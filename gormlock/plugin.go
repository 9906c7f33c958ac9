package gormlock

import (
	"slices"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/rowlock"
)

const pluginName = "txlock"

// Plugin holds one database's default options. It is optional: locks are
// guarded in the same way without it.
type Plugin struct {
	defaults    []txlock.LockerOption
	rowDefaults []RowOption
	strict      bool
}

// NewPlugin returns a plugin for [gorm.DB.Use]. Each default applies to the
// calls of this package that accept it as an option, and their own options
// override it. For row locks see [Plugin.RowDefaults].
func NewPlugin(defaults ...txlock.LockerOption) *Plugin {
	return &Plugin{defaults: slices.Clone(defaults)}
}

// Strict returns a copy of p that also finds the dead locks in existing code.
// Unless it is a DryRun, a statement fails if it has:
//
//   - a plain clause.Locking outside a transaction, on Raw SQL or on SQLite
//   - GORM v1's "gorm:query_option", which v2 ignores
//   - a [RowLock] in Preload beside a string, or for a relation that is in Joins
func (p *Plugin) Strict() *Plugin {
	return &Plugin{defaults: p.defaults, rowDefaults: p.rowDefaults, strict: true}
}

// RowDefaults returns a copy of p that gives every row lock and [Claim] of the
// database a [Timeout], [Fresh] or both. A lock's own Timeout overrides the
// default. With any other option, [gorm.DB.Use] fails.
func (p *Plugin) RowDefaults(defaults ...RowOption) *Plugin {
	return &Plugin{defaults: p.defaults, rowDefaults: slices.Concat(p.rowDefaults, defaults), strict: p.strict}
}

// Name implements [gorm.Plugin].
func (*Plugin) Name() string { return pluginName }

// Initialize implements [gorm.Plugin].
func (p *Plugin) Initialize(db *gorm.DB) error {
	if l := rowlock.New(rowlock.Update, p.rowDefaults...); l.NoWait || l.SkipLocked || l.Of != nil {
		return lock.Subject("RowDefaults").Refuse("only Timeout and Fresh can be defaults; give NoWait, SkipLocked and Of to each lock")
	}
	if !p.strict {
		return nil
	}
	return registerStrict(db)
}

func rowDefaults(db *gorm.DB) []RowOption {
	if p, ok := db.Plugins[pluginName].(*Plugin); ok {
		return p.rowDefaults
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
