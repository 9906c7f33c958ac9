package gormlock_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

// takers are the ways to take key. Each fails at once, or after a short wait
// on the server, if it is held.
var takers = map[string]func(*gorm.DB) error{
	"XactLock": func(tx *gorm.DB) error { return gormlock.XactLock(tx, key, txlock.Timeout(20*time.Millisecond)) },
	"WithXactLock": func(tx *gorm.DB) error {
		return gormlock.WithXactLock(tx, key, func(*gorm.DB) error { return nil }, txlock.NoWait)
	},
	"XactLockAll": func(tx *gorm.DB) error {
		return gormlock.XactLockAll(tx, []txlock.Key{key, txlock.ID(1)}, txlock.Timeout(20*time.Millisecond))
	},
	"TryXactLock": func(tx *gorm.DB) error {
		if taken, err := gormlock.TryXactLock(tx, key); taken || err != nil {
			return err
		}
		return txlock.ErrNotAcquired
	},
}

func prepared(db *gorm.DB) *gorm.DB { return db.Session(&gorm.Session{PrepareStmt: true}) }

// transactions are the ways in which GORM runs fn in a transaction.
func transactions(t *testing.T, l library) map[string]func(fn func(*gorm.DB) error) error {
	t.Helper()
	in := func(db *gorm.DB, derive func(*gorm.DB) *gorm.DB) func(func(*gorm.DB) error) error {
		return func(fn func(*gorm.DB) error) error {
			return db.Transaction(func(tx *gorm.DB) error { return fn(derive(tx)) })
		}
	}
	nested := func(db *gorm.DB) func(func(*gorm.DB) error) error {
		return func(fn func(*gorm.DB) error) error {
			return db.Transaction(func(tx *gorm.DB) error { return tx.Transaction(fn) })
		}
	}
	same := func(tx *gorm.DB) *gorm.DB { return tx }
	plugged, skipping := l.open(t, gorm.Config{}), l.open(t, gorm.Config{SkipDefaultTransaction: true})
	require.NoError(t, plugged.Use(gormlock.NewPlugin().Strict()))
	ways := map[string]func(func(*gorm.DB) error) error{
		"Transaction":    in(l.db, same),
		"plugin":         in(plugged, same),
		"TranslateError": in(l.open(t, gorm.Config{TranslateError: true}), same),
		"nested":         nested(l.db),
		"Connection": func(fn func(*gorm.DB) error) error {
			return l.db.Connection(func(conn *gorm.DB) error { return conn.Session(&gorm.Session{}).Transaction(fn) })
		},
		"BeforeCreate": func(fn func(*gorm.DB) error) error {
			defer l.witness.Exec("DELETE FROM authors WHERE id = 4")
			return beforeCreate.on(l.db, fn).Create(&Author{ID: 4}).Error
		},
		"BeforeDelete": func(fn func(*gorm.DB) error) error { return beforeDelete.on(plugged, fn).Delete(&Author{ID: 9}).Error },
		"hook with SkipDefaultTransaction": func(fn func(*gorm.DB) error) error {
			return skipping.Transaction(func(tx *gorm.DB) error { return beforeDelete.on(tx, fn).Delete(&Author{ID: 9}).Error })
		},
	}
	if l.Pooled { // PgBouncer in transaction mode has no named statements.
		return ways
	}
	preparing := l.open(t, gorm.Config{PrepareStmt: true})
	ways["PrepareStmt"] = in(preparing, same)
	ways["PrepareStmt within"] = in(l.db, prepared)
	ways["PrepareStmt twice"] = in(preparing, prepared)
	ways["PrepareStmt nested"] = nested(preparing)
	ways["PrepareStmt hook"] = func(fn func(*gorm.DB) error) error {
		return beforeDelete.on(preparing, fn).Delete(&Author{ID: 9}).Error
	}
	return ways
}

func TestKeyIsHeldUntilEveryKindOfTransactionEnds(t *testing.T) {
	libraries(t, testdb.All, func(t *testing.T, l library) {
		for way, transact := range transactions(t, l) {
			for name, take := range takers {
				for _, outcome := range []error{nil, errors.New("failure")} {
					err := transact(func(tx *gorm.DB) error {
						require.NoError(t, take(tx), "%s in %s", name, way)
						require.True(t, l.held(), "%s in %s", name, way)
						return outcome
					})
					require.ErrorIs(t, err, outcome, "%s in %s", name, way)
					require.False(t, l.held(), "%s in %s", name, way)
				}
			}
		}
	})
}

func TestBusyKeyLeavesEveryKindOfTransactionUsable(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		for way, transact := range transactions(t, l) {
			holder := l.begin(t)
			require.NoError(t, gormlock.XactLock(holder, key))
			require.NoError(t, transact(func(tx *gorm.DB) error {
				for name, take := range takers {
					require.ErrorIs(t, take(tx), txlock.ErrNotAcquired, "%s in %s", name, way)
				}
				require.NoError(t, holder.Commit().Error)
				require.NoError(t, gormlock.XactLock(tx, key), way)
				require.True(t, l.held(), way)
				return nil
			}), way)
		}
	})
}

func TestRowIsLockedInEveryKindOfTransaction(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		for way, transact := range transactions(t, l) {
			read := func(tx *gorm.DB) error { return tx.Scopes(gormlock.ForShare(gormlock.NoWait)).Find(new([]Book)).Error }
			require.NoError(t, transact(func(tx *gorm.DB) error {
				require.NoError(t, read(tx), way)
				require.True(t, l.locked(t, "books"), way)
				return nil
			}), way)
			require.False(t, l.locked(t, "books"), way)

			holder := l.begin(t)
			require.NoError(t, holder.Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
			require.ErrorIs(t, transact(func(tx *gorm.DB) error {
				defer holder.Rollback()
				return read(tx)
			}), txlock.ErrNotAcquired, way)
		}
	})
}

func TestNothingLocksOutsideATransaction(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		skipping := l.open(t, gorm.Config{SkipDefaultTransaction: true, PrepareStmt: true})
		ended := l.begin(t)
		require.NoError(t, ended.Commit().Error)
		places := map[string]func(func(*gorm.DB) error) error{
			"pool":        func(fn func(*gorm.DB) error) error { return fn(l.db) },
			"PrepareStmt": func(fn func(*gorm.DB) error) error { return fn(prepared(skipping)) },
			"Connection":  l.db.Connection,
			"committed":   func(fn func(*gorm.DB) error) error { return fn(ended) },
			"AfterFind":   func(fn func(*gorm.DB) error) error { return afterFind.on(l.db, fn).First(&Author{}).Error },
			"Create's result": func(fn func(*gorm.DB) error) error {
				defer l.witness.Exec("DELETE FROM authors WHERE id = 4")
				return fn(l.db.Create(&Author{ID: 4}).Session(&gorm.Session{NewDB: true}))
			},
			"SkipDefaultTransaction": func(fn func(*gorm.DB) error) error {
				return afterUpdate.on(skipping, fn).Model(&Author{ID: 1}).Update("name", "z").Error
			},
		}
		for place, run := range places {
			for name, take := range takers {
				err := run(take)
				requireRefusal(t, err, txlock.ErrNoTransaction, "transaction")
				require.ErrorContains(t, err, `"7"`, "%s in %s", name, place)
			}
			require.ErrorIs(t, run(func(tx *gorm.DB) error {
				return tx.Scopes(gormlock.ForUpdate()).First(&Book{}).Error
			}), txlock.ErrNoTransaction, place)
		}
	})
}

func TestKeyOutlivesANestedTransactionThatCommits(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		tx, failure := l.begin(t), errors.New("failure")
		require.NoError(t, tx.Transaction(takers["WithXactLock"]))
		require.True(t, l.held())
		require.Same(t, failure, tx.Transaction(func(tx *gorm.DB) error {
			return gormlock.WithXactLock(tx, key, func(*gorm.DB) error { return failure })
		}))
		require.True(t, l.held(), "a later rollback keeps the earlier lock")
	})
}

func TestKeyCanBeTakenAgainAfterANestedRollback(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		tx, failure := l.begin(t), errors.New("failure")
		require.Same(t, failure, tx.Transaction(func(tx *gorm.DB) error {
			return gormlock.WithXactLock(tx, key, func(*gorm.DB) error { return failure })
		}))
		require.Equal(t, l.Dialect != lock.Postgres, l.held())
		require.NoError(t, gormlock.XactLock(tx, key))
		require.True(t, l.held())
	})
}

func TestKeyFollowsTheHandlesDeadline(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		require.NoError(t, gormlock.XactLock(l.begin(t), key))
		tx := l.begin(t)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := gormlock.XactLock(tx.WithContext(ctx), key)
		require.ErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestKeyIsRefusedAfterTheSnapshot(t *testing.T) {
	libraries(t, testdb.Direct, func(t *testing.T, l library) {
		for _, db := range []*gorm.DB{l.db, prepared(l.db)} {
			require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, tx.First(&Book{}).Error)
				return gormlock.XactLock(tx, key)
			}, &sql.TxOptions{Isolation: sql.LevelRepeatableRead}), txlock.ErrStaleSnapshot)
		}
	})
}

func TestBadHandleIsNamed(t *testing.T) {
	db, _ := mockDatabase()
	requireRefusal(t, gormlock.WithXactLock(db, key, nil), nil, "fn is nil")
	for _, take := range takers {
		requireRefusal(t, take(nil), txlock.ErrNoTransaction, "gorm.Open")
		requireRefusal(t, take(&gorm.DB{}), txlock.ErrNoTransaction, "gorm.Open")
		broken := db.Where("id = 1")
		failure := broken.AddError(errors.New("failure"))
		requireRefusal(t, take(broken), failure, "earlier error")
	}
	_, err := gormlock.Tx(db)
	requireRefusal(t, err, txlock.ErrNoTransaction, "db.Transaction")
}
