package gormlock_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gen"
	"gorm.io/gen/field"
	"gorm.io/gorm"
	"gorm.io/hints"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
)

// renamingPool sends queries of the table volumes to books, as a sharding plugin
// chooses a table.
type renamingPool struct{ gorm.ConnPool }

func (p renamingPool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return p.ConnPool.QueryContext(ctx, strings.ReplaceAll(query, "volumes", "books"), args...)
}

// committingPool has a transaction's methods whether or not it is in one, as the
// pool of GORM's sharding plugin does.
type committingPool struct{ renamingPool }

func (*committingPool) Commit() error   { return nil }
func (*committingPool) Rollback() error { return nil }

func TestLockWorksThroughACallbackThatWrapsThePool(t *testing.T) {
	wrappers := map[string]func(gorm.ConnPool) gorm.ConnPool{
		"with Commit":    func(pool gorm.ConnPool) gorm.ConnPool { return &committingPool{renamingPool{pool}} },
		"without Commit": func(pool gorm.ConnPool) gorm.ConnPool { return renamingPool{pool} },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, wrap := range wrappers {
			for _, prepare := range []bool{false, true} {
				t.Run(name, func(t *testing.T) {
					db := l.open(t, gorm.Config{PrepareStmt: prepare})
					callback, callbacks := func(db *gorm.DB) { db.Statement.ConnPool = wrap(db.Statement.ConnPool) }, db.Callback()
					require.NoError(t, errors.Join(callbacks.Query().Before("*").Register("wrap", callback),
						callbacks.Row().Before("*").Register("wrap", callback), callbacks.Raw().Before("*").Register("wrap", callback)))

					for _, wanted := range []gormlock.RowLock{gormlock.ForUpdate(), gormlock.ForShare(gormlock.Timeout(time.Minute), gormlock.Fresh)} {
						requireRefusal(t, db.Scopes(wanted).First(&Book{}, 2).Error, txlock.ErrNoTransaction, "db.Transaction")

						tx := begin(t, db)
						var book Book
						require.NoError(t, tx.Table("volumes").Scopes(wanted).Preload("Author").First(&book, 2).Error)
						require.Equal(t, "b", book.Author.Name)
						require.True(t, l.locked(t, "books"))
						require.ErrorIs(t, tx.Scopes(wanted).Exec("DELETE FROM books").Error, errors.ErrUnsupported)
						require.NoError(t, tx.Commit().Error)
					}

					inHook := func(db *gorm.DB) error {
						return afterFind.on(db, func(hooked *gorm.DB) error {
							return hooked.Scopes(gormlock.ForUpdate()).First(&Book{}, 2).Error
						}).First(&Author{}).Error
					}
					require.ErrorIs(t, inHook(db), txlock.ErrNoTransaction)
					require.NoError(t, inHook(begin(t, db)))
					require.True(t, l.locked(t, "books"))
				})
			}
		}
	})
}

// booksOf returns what gorm/gen's generated code builds its queries with.
func booksOf(db *gorm.DB) *gen.DO {
	var books gen.DO
	books.UseDB(db)
	books.UseModel(&Book{})
	return &books
}

func TestGenTakesTheLockAsAClause(t *testing.T) {
	id, wanted := field.NewInt("books", "id"), gormlock.ForUpdate()
	reads := map[string]func(gen.Dao) error{
		"First": func(q gen.Dao) error { _, err := q.First(); return err },
		"Find":  func(q gen.Dao) error { _, err := q.Order(id).Find(); return err },
		"Count": func(q gen.Dao) error { _, err := q.Count(); return err },
		"Scan":  func(q gen.Dao) error { return q.Scan(new([]Book)) },
	}
	eachLibrary(t, func(t *testing.T, l library) {
		for name, read := range reads {
			t.Run(name, func(t *testing.T) {
				require.ErrorIs(t, read(booksOf(l.db).Clauses(wanted).Where(id.Eq(2))), txlock.ErrNoTransaction)
				require.NoError(t, read(booksOf(l.begin(t)).Clauses(wanted).Where(id.Eq(2))))
				require.True(t, l.locked(t, "books"))
			})
		}
		_, err := booksOf(l.begin(t)).Clauses(wanted).Where(id.Eq(2)).Delete()
		require.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func TestLockAcceptsHints(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		query := func(t *testing.T) *gorm.DB {
			db := l.begin(t).Model(&Book{}).Scopes(gormlock.ForUpdate(gormlock.NoWait)).Where("books.id > ?", 0).
				Clauses(hints.New("MAX_EXECUTION_TIME(60000)"), hints.CommentBefore("select", "app"), hints.CommentAfter("where", "filter"))
			if l.Dialect.Family() == lock.MySQL {
				db = db.Clauses(hints.ForceIndex("PRIMARY"))
			}
			return db
		}
		t.Run("Joins", func(t *testing.T) {
			require.NoError(t, query(t).Joins("Author").Find(new([]Book)).Error)
			require.True(t, l.locked(t, "books"))
		})
		var n int64
		require.NoError(t, query(t).Count(&n).Error)
		require.EqualValues(t, 3, n)
		require.True(t, l.locked(t, "books"))
	})
}
