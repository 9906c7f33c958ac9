package txlocktest_test

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/sqlxlock"
	"github.com/txlock/txlock/tests/testdb"
	"github.com/txlock/txlock/txlocktest"
)

const (
	closeAccounts = "UPDATE accounts SET closed = true"
	briefly       = txlock.Timeout(10 * time.Millisecond)
)

// fake is a Fake whose expectations must all be met when its test ends.
type fake struct {
	sqlmock.Sqlmock
	*txlocktest.Locks

	t       *testing.T
	dialect txlock.Dialect
	db      *sql.DB
	locker  *txlock.Locker
}

func newFake(t *testing.T, dialect txlock.Dialect, matcher ...sqlmock.QueryMatcher) fake {
	db, mock, locks, err := txlocktest.Fake(dialect, matcher...)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, mock.ExpectationsWereMet())
		_ = db.Close()
	})
	return fake{mock, locks, t, dialect, db, txlock.New(db)}
}

func eachFake(t *testing.T, dialects []txlock.Dialect, test func(*testing.T, fake)) {
	for _, dialect := range dialects {
		t.Run(dialect.String(), func(t *testing.T) { test(t, newFake(t, dialect, sqlmock.QueryMatcherEqual)) })
	}
}

// expectWork is the test of code that has no lock yet.
func (f fake) expectWork() {
	f.ExpectBegin()
	f.ExpectExec(closeAccounts).WillReturnResult(sqlmock.NewResult(0, 1))
	f.ExpectCommit()
}

func work(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, closeAccounts)
	return err
}

func idle(context.Context) error { return nil }

func (f fake) begin() *sql.Tx { return beginMock(f.t, f.db, f) }

func (f fake) rollback(tx *sql.Tx) {
	f.ExpectRollback()
	require.NoError(f.t, tx.Rollback())
}

// busy asks from another transaction.
func (f fake) busy(key txlock.Key, opts ...txlock.TryOption) bool {
	tx := f.begin()
	defer f.rollback(tx)
	free, err := txlock.TryXactLock(f.t.Context(), tx, key, opts...)
	require.NoError(f.t, err)
	return !free
}

func (f fake) gorm(prepared bool) *gorm.DB {
	db, err := gorm.Open(mockDialector(f.dialect, f.db, f), &gorm.Config{Logger: logger.Discard, PrepareStmt: prepared})
	require.NoError(f.t, err)
	return db
}

// onlyQuerier hides that a transaction is one.
type onlyQuerier struct{ txlock.Querier }

func TestTestWithoutLocksStillPassesWithThem(t *testing.T) {
	ctx := t.Context()
	inTx := func(f fake, lock func(*sql.Tx) error) error {
		tx, err := f.db.Begin()
		require.NoError(t, err)
		require.NoError(t, lock(tx))
		require.NoError(t, work(ctx, tx))
		return tx.Commit()
	}
	for name, code := range map[string]func(f fake, orm *gorm.DB) error{
		"XactLock": func(f fake, _ *gorm.DB) error {
			return inTx(f, func(tx *sql.Tx) error { return txlock.XactLock(ctx, tx, account, txlock.Timeout(time.Second)) })
		},
		"From": func(f fake, _ *gorm.DB) error {
			return inTx(f, func(tx *sql.Tx) error { return txlock.XactLock(ctx, txlock.From(onlyQuerier{tx}), account) })
		},
		"Transact": func(f fake, _ *gorm.DB) error { return f.locker.Transact(ctx, account, work) },
		"Transact with options": func(f fake, _ *gorm.DB) error {
			return f.locker.Transact(ctx, account, work, txlock.Isolation(sql.LevelSerializable), txlock.ReadOnly, txlock.Limit(2), txlock.Direct)
		},
		"sqlx": func(f fake, _ *gorm.DB) error {
			return sqlxlock.New(sqlx.NewDb(f.db, "sqlmock")).Transact(ctx, account, func(ctx context.Context, tx *sqlx.Tx) error { return work(ctx, tx.Tx) })
		},
		"GORM": func(_ fake, orm *gorm.DB) error {
			return orm.Transaction(func(tx *gorm.DB) error {
				return gormlock.WithXactLock(tx, account, func(tx *gorm.DB) error { return tx.Exec(closeAccounts).Error })
			})
		},
		"GORM Transact": func(_ fake, orm *gorm.DB) error {
			return gormlock.New(orm).Transact(ctx, account, func(_ context.Context, tx *gorm.DB) error { return tx.Exec(closeAccounts).Error })
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachFake(t, everyDialect, func(t *testing.T, f fake) {
				orm := f.gorm(false)
				f.expectWork()
				require.NoError(t, code(f, orm))
				assert.Equal(t, []txlock.Key{account}, f.Taken())
				assert.False(t, f.busy(account))
			})
		})
	}
}

func TestFakeShowsRowLocksAsPlainSQL(t *testing.T) {
	type job struct{ ID int }
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		for _, prepared := range []bool{false, true} {
			db := f.gorm(prepared)
			for want, lock := range map[clause.Locking]gormlock.RowLock{
				{Strength: "UPDATE"}:                         gormlock.ForUpdate(),
				{Strength: "UPDATE", Options: "SKIP LOCKED"}: gormlock.ForUpdate(gormlock.SkipLocked),
			} {
				query := db.Session(&gorm.Session{DryRun: true}).Clauses(want).Find(new([]job)).Statement.SQL.String()
				var found []job
				for _, find := range []func(*gorm.DB) error{
					func(tx *gorm.DB) error { return tx.Clauses(want).Find(&found).Error },
					func(tx *gorm.DB) error { return tx.Scopes(lock).Find(&found).Error },
				} {
					f := newFake(t, f.dialect, sqlmock.QueryMatcherEqual)
					db := f.gorm(prepared)
					if f.ExpectBegin(); prepared {
						f.ExpectPrepare(query)
						f.ExpectPrepare(query)
					}
					f.ExpectQuery(query).WillReturnRows(twoJobs())
					f.ExpectCommit()
					require.NoError(t, db.Transaction(find))
					assert.Len(t, found, 2)
					assert.Empty(t, f.Taken())
				}
			}
		}

		suffix := " FOR UPDATE SKIP LOCKED"
		if f.dialect == txlock.SQLite {
			suffix = ""
		}
		f.ExpectBegin()
		f.ExpectQuery(jobsQuery + suffix).WillReturnRows(twoJobs())
		f.ExpectCommit()
		n, err := sqlxlock.Claim(t.Context(), sqlx.NewDb(f.db, "sqlmock"), sqlxlock.Query{SQL: jobsQuery}, func(*sqlx.Tx, []int) error { return nil })
		require.NoError(t, err)
		assert.Equal(t, 2, n)
	})
}

func TestRowLocksOptionsNeedNoExpectationOnAFake(t *testing.T) {
	eachFake(t, serverDialects, func(t *testing.T, f fake) {
		f.ExpectBegin()
		f.ExpectQuery(jobsQuery + " FOR UPDATE").WillReturnRows(twoJobs())
		f.ExpectCommit()
		tx, err := sqlx.NewDb(f.db, "sqlmock").Beginx()
		require.NoError(t, err)
		var ids []int
		require.NoError(t, sqlxlock.Select(t.Context(), tx, &ids, sqlxlock.ForUpdate(sqlxlock.Timeout(time.Second), sqlxlock.Fresh), jobsQuery))
		assert.Equal(t, []int{2, 5}, ids)
		require.NoError(t, tx.Commit())
	})
}

func TestTimeoutOnAPreparedQueryIsPlainSQLOnAFake(t *testing.T) {
	eachFake(t, serverDialects, func(t *testing.T, f fake) {
		db := f.gorm(true).Table("jobs").Where("id > ?", 1).Session(&gorm.Session{})
		query := db.Session(&gorm.Session{DryRun: true}).Clauses(clause.Locking{Strength: "UPDATE"}).Find(new([]map[string]any)).Statement.SQL.String()
		f.ExpectBegin()
		f.ExpectPrepare(query)
		f.ExpectPrepare(query).ExpectQuery().WillReturnRows(twoJobs())
		f.ExpectCommit()
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			return tx.Scopes(gormlock.ForUpdate(gormlock.Timeout(time.Second))).Find(new([]map[string]any)).Error
		}))
	})
}

func TestQueryThatRunsAgainLeavesALooseExpectationAlone(t *testing.T) {
	const query = "SELECT j.id FROM jobs j JOIN owners o ON o.id = j.owner_id"
	expect := func(mock sqlmock.Sqlmock) {
		mock.ExpectBegin()
		mock.ExpectQuery("FOR UPDATE").WillReturnRows(twoJobs())
		mock.ExpectExec(".*").WillReturnResult(sqlmock.NewResult(0, 1))
		mock.ExpectCommit()
	}
	plain, mock, err := sqlmock.New()
	require.NoError(t, err)
	defer plain.Close()
	expect(mock)
	_, err = sqlxlock.Claim(t.Context(), sqlx.NewDb(plain, "pgx"), sqlxlock.Query{SQL: query}, func(tx *sqlx.Tx, _ []int) error { return work(t.Context(), tx.Tx) })
	require.NoError(t, err)

	for _, dialect := range serverDialects {
		f := newFake(t, dialect)
		expect(f)
		tx := sqlx.NewDb(f.db, "sqlmock").MustBegin()
		require.NoError(t, sqlxlock.Select(t.Context(), tx, new([]int), sqlxlock.ForUpdate(sqlxlock.Fresh, sqlxlock.Timeout(time.Second)), query))
		require.NoError(t, work(t.Context(), tx.Tx))
		require.NoError(t, tx.Commit())
	}
}

func TestHeldKeyIsBusyUntilItIsReleased(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		ctx, release := t.Context(), f.Hold(account)
		tx := f.begin()
		err := txlock.XactLock(ctx, tx, account, txlock.NoWait)
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.NotErrorIs(t, err, txlock.ErrTimeout)
		require.ErrorIs(t, txlock.XactLockAll(ctx, tx, []txlock.Key{txlock.ID(-1 << 63), account}, briefly), txlock.ErrTimeout)
		assert.False(t, f.busy(txlock.ID(-1<<63)), "all or none")
		soon, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, txlock.XactLock(soon, tx, account), context.DeadlineExceeded)
		leaving, leave := context.WithCancel(ctx)
		time.AfterFunc(5*time.Millisecond, leave)
		require.ErrorIs(t, txlock.XactLock(leaving, tx, account), context.Canceled)

		time.AfterFunc(5*time.Millisecond, release)
		require.NoError(t, txlock.XactLock(ctx, tx, account))
		release()
		assert.True(t, f.busy(account), "a second release frees nothing")
		require.NoError(t, txlock.XactLock(ctx, tx, account, txlock.NoWait))
		f.rollback(tx)
		assert.Equal(t, []txlock.Key{txlock.ID(-1 << 63), account, account}, f.Taken())
		assert.False(t, f.busy(account))
	})
}

func TestTransactThatGivesUpMayExpectItsBeginOrNot(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		for _, limit := range []txlock.Timeout{txlock.NoWait, briefly} {
			for _, expected := range []bool{false, true} {
				if expected {
					f.ExpectBegin()
					f.ExpectRollback()
				}
				f.expectWork()
				release := f.Hold(account)
				require.ErrorIs(t, f.locker.Transact(t.Context(), account, work, limit), txlock.ErrNotAcquired)
				release()
				require.NoError(t, f.locker.Transact(t.Context(), account, work, limit))
				require.NoError(t, f.ExpectationsWereMet())
			}
		}
	})
}

func TestRepeatedAttemptsOfTransactDoNotReachTheMock(t *testing.T) {
	eachFake(t, serverDialects, func(t *testing.T, f fake) {
		// On a full pool the scheduler waits in slices of 50 ms.
		f.db.SetMaxOpenConns(1)
		f.ExpectBegin()
		f.ExpectRollback()
		time.AfterFunc(120*time.Millisecond, f.Hold(account))
		require.ErrorIs(t, f.locker.Transact(t.Context(), account, func(context.Context, *sql.Tx) error { return errFault }), errFault)
	})
}

func TestFakePassesOnTheMocksFailures(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		f.ExpectBegin().WillReturnError(errFault)
		require.ErrorIs(t, f.locker.Transact(t.Context(), account, work), errFault)
		f.ExpectBegin()
		f.ExpectCommit().WillReturnError(errFault)
		require.ErrorIs(t, f.locker.Transact(t.Context(), account, func(context.Context, *sql.Tx) error { return nil }), errFault)
		f.ExpectBegin()
		f.ExpectRollback()
		require.ErrorContains(t, f.locker.Transact(t.Context(), account, work), "was not expected")
		assert.False(t, f.busy(account))
	})
}

func TestFakeLocksExcludeEachOther(t *testing.T) {
	const workers = 8
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		f.MatchExpectationsInOrder(false)
		// overlap has each worker stay under its lock until all have one, or a moment has passed.
		overlap := func(keyOf func(int) txlock.Key, moment time.Duration) (overlapped bool) {
			var inside, arrived, most atomic.Int32
			var all sync.WaitGroup
			txs := make([]*sql.Tx, workers)
			for i := range txs {
				txs[i] = f.begin()
				f.ExpectCommit()
			}
			var committing sync.Mutex // sqlmock's own calls are not all safe together.
			for i, tx := range txs {
				all.Go(func() {
					assert.NoError(t, txlock.XactLock(t.Context(), tx, keyOf(i)))
					if n := inside.Add(1); n > 1 {
						most.Store(n)
					}
					arrived.Add(1)
					for end := time.Now().Add(moment); arrived.Load() < workers && time.Now().Before(end); {
						time.Sleep(time.Millisecond)
					}
					inside.Add(-1)
					committing.Lock()
					defer committing.Unlock()
					assert.NoError(t, tx.Commit())
				})
			}
			all.Wait()
			return most.Load() > 1
		}
		assert.False(t, overlap(func(int) txlock.Key { return account }, 2*time.Millisecond))
		assert.True(t, overlap(func(i int) txlock.Key { return txlock.ID(int64(i)) }, testdb.Patience), "control: a key each")
	})
}

func TestConcurrentTransactsMeetOrderedExpectations(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		const calls = 20
		for range calls {
			f.expectWork()
		}
		var all sync.WaitGroup
		for range calls {
			all.Go(func() { assert.NoError(t, f.locker.Transact(t.Context(), account, work)) })
		}
		all.Wait()
		assert.Len(t, f.Taken(), calls)
	})
}

func TestFakeSharesAKeyOnlyWhereItsEngineDoes(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		tx := f.begin()
		defer f.rollback(tx)
		require.NoError(t, txlock.XactLock(t.Context(), tx, account, txlock.Shared))
		assert.Equal(t, f.dialect != txlock.Postgres, f.busy(account, txlock.Shared))
		assert.True(t, f.busy(account))
	})
}

func TestFakeLockEndsWithACancelledTransaction(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		ctx, cancel := context.WithCancel(t.Context())
		f.ExpectBegin()
		f.ExpectRollback()
		tx, err := f.db.BeginTx(ctx, nil)
		require.NoError(t, err)
		require.NoError(t, txlock.XactLock(ctx, tx, account))
		cancel()
		f.Hold(account)() // It waits for the rollback.
	})
}

func TestFakeRunsDoAndSessions(t *testing.T) {
	eachFake(t, serverDialects, func(t *testing.T, f fake) {
		ctx, other := t.Context(), txlock.MySQLName("other")
		require.NoError(t, f.locker.Do(ctx, account, func(ctx context.Context) error {
			assert.True(t, f.busy(account))
			tx := f.begin()
			defer f.rollback(tx)
			assert.ErrorIs(t, txlock.XactLock(ctx, tx, account), txlock.ErrNested)
			time.Sleep(60 * time.Millisecond) // Two heartbeats are due.
			return nil
		}, txlock.LossTimeout(100*time.Millisecond)))

		release := f.Hold(other)
		require.ErrorIs(t, f.locker.Do(ctx, other, idle, txlock.NoWait), txlock.ErrNotAcquired)
		require.ErrorIs(t, f.locker.Do(ctx, other, idle, briefly), txlock.ErrTimeout)
		require.NoError(t, f.locker.Do(ctx, other, func(context.Context) error {
			assert.ErrorIs(t, f.locker.Do(ctx, other, idle, txlock.Limit(2), txlock.NoWait), txlock.ErrNotAcquired)
			return nil
		}, txlock.Limit(2)))

		session, err := f.locker.Session(ctx)
		require.NoError(t, err)
		require.ErrorIs(t, session.Lock(ctx, other, briefly), txlock.ErrTimeout)
		release()
		for _, key := range []txlock.Key{account, account, other} {
			require.NoError(t, session.Lock(ctx, key))
		}
		assert.Equal(t, []txlock.Key{account, other, account, account, other}, f.Taken())
		for _, stillHeld := range []bool{true, false} {
			require.NoError(t, session.Unlock(ctx, account))
			assert.Equal(t, stillHeld, f.busy(account))
		}
		assert.True(t, f.busy(other))
		require.NoError(t, session.Close())
		assert.False(t, f.busy(other))

		conn, err := f.db.Conn(ctx)
		require.NoError(t, err)
		defer conn.Close()
		session, err = txlock.SessionOn(ctx, conn)
		require.NoError(t, err)
		require.NoError(t, session.Lock(ctx, account, txlock.Shared))
		assert.True(t, f.busy(account))
		require.NoError(t, session.Close())
		assert.False(t, f.busy(account))
	})
}

func TestFakeBreaksADeadlock(t *testing.T) {
	eachFake(t, serverDialects, func(t *testing.T, f fake) {
		results := make(chan error, 2)
		sessions := make([]*txlock.Session, 2)
		for i := range sessions {
			var err error
			sessions[i], err = f.locker.Session(t.Context())
			require.NoError(t, err)
			require.NoError(t, sessions[i].Lock(t.Context(), txlock.ID(int64(i))))
		}
		for i, session := range sessions {
			go func() {
				defer session.Close()
				results <- session.Lock(t.Context(), txlock.ID(int64(1-i)), txlock.Timeout(testdb.Patience))
			}()
		}
		assert.ErrorIs(t, <-results, txlock.ErrDeadlock)
		assert.NoError(t, <-results)
	})
}

func TestFakeRefusesWhatAServerWould(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		ctx := t.Context()
		require.ErrorIs(t, txlock.XactLock(ctx, txlock.From(f.db), account), txlock.ErrNoTransaction)
		for level, stale := range map[sql.IsolationLevel]bool{
			sql.LevelDefault:        f.dialect == txlock.MySQL || f.dialect == txlock.MariaDB,
			sql.LevelReadCommitted:  false,
			sql.LevelRepeatableRead: f.dialect != txlock.SQLite,
		} {
			f.ExpectBegin()
			f.ExpectQuery(jobsQuery).WillReturnRows(twoJobs())
			f.ExpectCommit()
			require.NoError(t, f.locker.Transact(ctx, account, func(ctx context.Context, tx *sql.Tx) error {
				require.NoError(t, tx.QueryRow(jobsQuery).Scan(new(int)))
				assert.NoError(t, txlock.XactLock(ctx, tx, account), "Transact took it before the snapshot")
				if err := txlock.XactLock(ctx, tx, txlock.ID(1)); stale {
					assert.ErrorIs(t, err, txlock.ErrStaleSnapshot)
				} else {
					assert.NoError(t, err)
				}
				return txlock.XactLock(ctx, tx, txlock.ID(1), txlock.AllowStaleSnapshot)
			}, txlock.Isolation(level)))
		}
		assert.Panics(t, func() { f.Hold(txlock.Key{}) })
	})
	_, _, _, err := txlocktest.Fake(0)
	assert.Error(t, err)
}

func TestLeasesOnAFakeTakeExpectations(t *testing.T) {
	eachFake(t, everyDialect, func(t *testing.T, f fake) {
		txlocktest.ExpectLeaseDo(f.Sqlmock, account)
		txlocktest.ExpectLeaseRelease(f.Sqlmock, account)
		require.NoError(t, lease.New(f.db).Do(t.Context(), account, func(context.Context, *lease.Lease) error { return nil }))
	})
}
