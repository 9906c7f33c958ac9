package gormlock_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestLockChangesNoValueAndNoColumnType(t *testing.T) {
	libraries(t, drivers, func(t *testing.T, l library) {
		bytes := "blob"
		if l.Dialect == lock.Postgres {
			bytes = "bytea"
		}
		l.witness.Exec("CREATE TABLE kinds (id int PRIMARY KEY, price decimal(6, 2), ratio real, flag boolean, day date, name varchar(9), data "+bytes+")",
			"INSERT INTO kinds VALUES (1, 1.50, 0.25, true, '2020-02-29', 'é', 'xyz'), (2, NULL, NULL, NULL, NULL, '', '')")
		read := func(query *gorm.DB) (values []map[string]any, types []*sql.ColumnType) {
			query = query.Table("kinds").Order("id").Session(&gorm.Session{})
			require.NoError(t, query.Find(&values).Error)
			rows, err := query.Rows()
			require.NoError(t, err)
			types, err = rows.ColumnTypes()
			require.NoError(t, err)
			require.NoError(t, drain(rows, nil))
			return values, types
		}
		tx := l.begin(t)
		wantValues, wantTypes := read(tx)
		require.Len(t, wantValues, 2)
		for _, wanted := range []gormlock.RowLock{gormlock.ForUpdate(), gormlock.ForUpdate(gormlock.Timeout(time.Minute))} {
			values, types := read(tx.Scopes(wanted))
			require.Equal(t, wantValues, values)
			require.Equal(t, wantTypes, types)
		}
	})
}

func TestErrorAfterTheFirstRowHasItsSentinel(t *testing.T) {
	libraries(t, testdb.Direct, func(t *testing.T, l library) {
		require.NoError(t, l.begin(t).Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
		books := func() *gorm.DB {
			return l.begin(t).Table("books").Select("id").Scopes(gormlock.ForShare(gormlock.NoWait))
		}
		rows, err := books().Rows()
		if err == nil {
			defer rows.Close()
			for rows.Next() {
				continue
			}
			err = rows.Err()
		}
		require.ErrorIs(t, err, txlock.ErrNotAcquired)
		require.ErrorIs(t, books().Row().Scan(new(int)), txlock.ErrNotAcquired)
	})
}

func TestClaimTakesTheOptionsOfItsQuerysLock(t *testing.T) {
	libraries(t, []testdb.Target{testdb.PostgresPgx, testdb.MySQL}, func(t *testing.T, l library) {
		both := gormlock.ForUpdate(gormlock.SkipLocked, gormlock.Of("books", "Author"), gormlock.Timeout(time.Minute), gormlock.Fresh)
		n, err := gormlock.Claim(l.db.InnerJoins("Author").Scopes(both), 3, func(*gorm.DB, []Book) error {
			require.True(t, l.locked(t, "authors"))
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, 3, n)
	})
}

func TestOnlyTimeoutAndFreshCanBeRowDefaults(t *testing.T) {
	for _, opt := range []gormlock.RowOption{gormlock.NoWait, gormlock.SkipLocked, gormlock.Of("books")} {
		db, _ := mockDatabase()
		requireRefusal(t, db.Use(gormlock.NewPlugin().RowDefaults(gormlock.Fresh, opt).Strict()), nil, "only Timeout and Fresh")
	}
}
