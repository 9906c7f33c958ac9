package gormlock_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

func TestCountLocksWhatItCounts(t *testing.T) {
	type variant struct {
		query   func(*gorm.DB) *gorm.DB
		grouped bool
	}
	variants := map[string]variant{
		"all":          {query: func(q *gorm.DB) *gorm.DB { return q }},
		"Where":        {query: func(q *gorm.DB) *gorm.DB { return q.Where("id > ? AND ' LIMIT ' <> ?", 1, "") }},
		"column":       {query: func(q *gorm.DB) *gorm.DB { return q.Select("AuthorID") }},
		"qualified":    {query: func(q *gorm.DB) *gorm.DB { return q.Select("books.author_id") }},
		"written out":  {query: func(q *gorm.DB) *gorm.DB { return q.Select("COUNT(1)") }},
		"named":        {query: func(q *gorm.DB) *gorm.DB { return q.Select("count( * ) AS n") }},
		"page":         {query: func(q *gorm.DB) *gorm.DB { return q.Order("id DESC").Limit(1) }},
		"no limit":     {query: func(q *gorm.DB) *gorm.DB { return q.Limit(1).Offset(1).Limit(-1).Offset(-1) }},
		"Joins":        {query: func(q *gorm.DB) *gorm.DB { return q.Joins("Author") }},
		"alias":        {query: func(q *gorm.DB) *gorm.DB { return q.Table("books AS locked") }},
		"Distinct":     {query: func(q *gorm.DB) *gorm.DB { return q.Distinct("author_id") }, grouped: true},
		"Distinct key": {query: func(q *gorm.DB) *gorm.DB { return q.Distinct("id") }, grouped: true},
		"Group":        {query: func(q *gorm.DB) *gorm.DB { return q.Group("author_id") }, grouped: true},
	}
	eachLibrary(t, func(t *testing.T, l library) {
		l.witness.Exec("INSERT INTO books VALUES (4, NULL), (5, 1)")
		for name, v := range variants {
			t.Run(name, func(t *testing.T) {
				var want, got int64
				require.NoError(t, v.query(l.db.Model(&Book{})).Count(&want).Error)
				for _, wanted := range []gormlock.RowLock{gormlock.ForUpdate(gormlock.NoWait), gormlock.ForShare(gormlock.NoWait)} {
					tx := l.begin(t)
					err := v.query(tx.Model(&Book{})).Scopes(wanted).Count(&got).Error
					if v.grouped && l.Dialect != lock.SQLite {
						requireRefusal(t, err, errors.ErrUnsupported, "select the rows")
						require.NoError(t, tx.Commit().Error, "nothing was sent")
						continue
					}
					require.NoError(t, err)
					require.Equal(t, want, got)
					require.True(t, l.locked(t, "books"))
					tx.Rollback()

					holder, late := l.begin(t), l.begin(t)
					require.NoError(t, holder.Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
					require.ErrorIs(t, v.query(late.Model(&Book{})).Scopes(wanted).Count(&got).Error, txlock.ErrNotAcquired)
					holder.Rollback()
					late.Rollback()
				}
			})
		}
	})
}

func TestCountBesideOtherColumnsCannotTakeNoWaitOnInnoDB(t *testing.T) {
	libraries(t, testdb.MySQLs, func(t *testing.T, l library) {
		tx := l.begin(t)
		summary := func(opts ...gormlock.RowOption) error {
			return tx.Table("books").Select("count(*), max(id)").Scopes(gormlock.ForUpdate(opts...)).Row().Scan(new(int), new(int))
		}
		requireRefusal(t, summary(gormlock.NoWait), errors.ErrUnsupported, "leave NoWait out")
		require.NoError(t, summary())
		require.True(t, l.locked(t, "books"))
	})
}

func TestCountLeavesOutSkippedRows(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		want := 3
		if l.Dialect != lock.SQLite {
			require.NoError(t, l.begin(t).Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error)
			want--
		}
		for _, column := range []string{"*", "author_id"} {
			tx := l.begin(t)
			n, err := gorm.G[Book](tx, gormlock.ForUpdate(gormlock.SkipLocked)).Count(t.Context(), column)
			require.NoError(t, err)
			require.EqualValues(t, want, n)
			require.NoError(t, tx.Clauses(gormlock.ForUpdate()).Rollback().Error)
		}
	})
}

func TestSharedLockThroughACoveringIndexMissesTheRowOnInnoDB(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		l.witness.Exec("ALTER TABLE books ADD title varchar(20)", "CREATE INDEX by_author ON books (author_id)")
		locks := func(wanted gormlock.RowLock, columns string) bool {
			tx := l.begin(t)
			defer tx.Rollback()
			require.NoError(t, tx.Scopes(wanted).Select(columns).Where("author_id = 2").Find(new([]Book)).Error)
			return l.locked(t, "books")
		}
		require.True(t, locks(gormlock.ForUpdate(), "id"))
		require.True(t, locks(gormlock.ForShare(), "*"))
		require.Equal(t, l.Dialect.Family() != lock.MySQL, locks(gormlock.ForShare(), "id"))
	})
}
