package gormlock_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
	"github.com/txlock/txlock/tests/testdb"
)

// requireLiveLock checks that a count is refused, or has a lock that no comment hides.
func requireLiveLock(t *testing.T, db *gorm.DB, column, condition string) {
	t.Helper()
	dry := db.Session(&gorm.Session{DryRun: true, Logger: logger.Discard})
	result := dry.Table("books").Select(column).Where(condition).Limit(1).Scopes(gormlock.ForUpdate()).Count(new(int64))
	query := result.Statement.SQL.String()
	if strings.HasSuffix(query, "txlock_refused_this_lock") {
		require.Error(t, result.Error)
		return
	}
	require.Contains(t, sqltext.Read(query, lock.Postgres).Text, ".*/ FOR UPDATE")
}

func TestNoTextHidesTheLock(t *testing.T) {
	db, _ := mockDatabase()
	pieces := []string{"id", " = 1", " -- ", "/*", "*/", "'", `"`, "\r\n", ";", "(", ")", " LIMIT ", " UNION ", "count(*)"}
	random := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		var b strings.Builder
		for range 1 + random.IntN(4) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		return b.String()
	}
	for range 3000 {
		requireLiveLock(t, db, text(), text())
	}
}

func FuzzNoTextHidesTheLock(f *testing.F) {
	db, _ := mockDatabase()
	f.Add("*", "id = 1 -- LIMIT 2")
	f.Fuzz(func(t *testing.T, column, condition string) { requireLiveLock(t, db, column, condition) })
}

func TestDryRunRendersWithNoTransactionAndNoIO(t *testing.T) {
	wanted := gormlock.ForKeyShare(gormlock.SkipLocked)
	eachLibrary(t, func(t *testing.T, l library) {
		require.NoError(t, l.pool.Close())
		ending := map[lock.Dialect]string{
			lock.Postgres: "FOR KEY SHARE SKIP LOCKED",
			lock.MySQL:    "FOR SHARE SKIP LOCKED",
			lock.MariaDB:  "FOR SHARE SKIP LOCKED", // The dialector has not read the version.
			lock.SQLite:   "*/",
		}[l.Dialect]
		for _, query := range []func(*gorm.DB) *gorm.DB{
			func(db *gorm.DB) *gorm.DB { return db.Scopes(wanted).Find(new([]Book)) },
			func(db *gorm.DB) *gorm.DB { return db.Clauses(wanted).First(&Book{}) },
		} {
			require.NoError(t, query(l.db.Session(&gorm.Session{DryRun: true})).Error)
			rendered := l.db.ToSQL(query)
			require.True(t, strings.HasSuffix(rendered, ending), rendered)
		}
		require.NoError(t, l.db.Clauses(wanted).Session(&gorm.Session{DryRun: true}).Find(new([]Book)).Error)
	})
}

func TestDialectorsVersionTellsMariaDBFromMySQL(t *testing.T) {
	libraries(t, []testdb.Target{testdb.MariaDB}, func(t *testing.T, l library) {
		db, err := gorm.Open(mysql.New(mysql.Config{Conn: l.pool}))
		require.NoError(t, err)
		tx := begin(t, db)
		shared := tx.Model(&Book{}).Select("id").Scopes(gormlock.ForShare(gormlock.NoWait))
		require.NoError(t, tx.Find(new([]Author), "id IN (?)", shared).Error)
		require.True(t, l.locked(t, "books"))
	})
}

func TestLockingSubqueryIsRenderedOrBreaksItsQuery(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		tx := l.begin(t)
		update := func(books *gorm.DB) error {
			return tx.Model(&Author{}).Where("id IN (?)", books.Model(&Book{}).Select("author_id")).Update("name", "z").Error
		}
		require.NoError(t, update(tx.Scopes(gormlock.ForUpdate()).Where("id = ?", 2)))
		require.True(t, l.locked(t, "books"))
		require.Error(t, update(tx.Scopes(gormlock.ForUpdate(), gormlock.ForShare())))
	})
}
