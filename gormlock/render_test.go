package gormlock_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sqltext"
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
	require.Contains(t, sqltext.Trim(query, lock.Postgres), ".*/ FOR UPDATE")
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
