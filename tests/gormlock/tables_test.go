package gormlock_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
)

// qualified returns table with its schema.
func (l library) qualified(table string) string {
	switch l.Dialect {
	case lock.Postgres:
		return "public." + table
	case lock.SQLite:
		return "main." + table
	}
	return l.Name + "." + table
}

func TestJoinLocksTheTablesThatOfNames(t *testing.T) {
	const join = "JOIN authors a ON a.id = author_id"
	eachLibrary(t, func(t *testing.T, l library) {
		for name, c := range map[string]struct {
			table, join    string
			of             []string
			books, authors bool
		}{
			"model":            {table: "books", join: join, books: true},
			"outer":            {table: "books", join: "LEFT " + join, books: true},
			"alias":            {table: "books b", join: join, books: true},
			"AS":               {table: "books AS b", join: join, books: true},
			"schema":           {table: l.qualified("books"), join: join, books: true},
			"schema and alias": {table: l.qualified("books") + " AS b", join: join, books: true},
			"schema, no AS":    {table: l.qualified("books") + " b", join: join, books: true},
			"quoted":           {table: l.db.Statement.Quote("books") + " b", join: join, books: true},
			"current":          {table: l.qualified("books"), join: join, of: []string{clause.CurrentTable}, books: true},
			"joined":           {table: "books", join: join, of: []string{"a"}, authors: true},
			"both":             {table: "books b", join: join, of: []string{"a", clause.CurrentTable}, books: true, authors: true},
			"relation":         {table: "books", join: "Author", of: []string{"Author"}, authors: true},
			"in Table":         {table: "books b " + join, books: true, authors: true},
			"comma":            {table: "books b, authors a", books: true, authors: true},
		} {
			t.Run(name, func(t *testing.T) {
				query, wanted := l.begin(t).Table(c.table), gormlock.ForUpdate()
				if c.join != "" {
					query = query.InnerJoins(c.join)
				}
				if c.of != nil {
					wanted = gormlock.ForUpdate(gormlock.Of(c.of...))
				}
				require.NoError(t, query.Scopes(wanted).Select("*").Find(new([]Book)).Error)
				all := l.Dialect == lock.MariaDB || l.Dialect == lock.SQLite
				require.Equal(t, c.books || all, l.locked(t, "books"))
				require.Equal(t, c.authors || all, l.locked(t, "authors"))
			})
		}
	})
}

func TestOfRefusesNamesThatAreNotInTheQuery(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		tx := l.begin(t)
		find := func(table string, opts ...gormlock.RowOption) error {
			return tx.Table(table).Scopes(gormlock.ForUpdate(opts...)).Find(new([]Book)).Error
		}
		for _, name := range []string{
			"authors", l.qualified("books"), `books"; DROP TABLE books; --`, "books`; DROP TABLE books; -- ",
			"books SKIP LOCKED", "books */", `books\`, "?", "$1", "@name",
		} {
			requireRefusal(t, find("books", gormlock.Of(name)), errors.ErrUnsupported, "alias")
		}
		requireRefusal(t, find("books b", gormlock.Of("books")), errors.ErrUnsupported, "alias")
		requireRefusal(t, find("books", gormlock.Of()), nil, "leave it out")
		requireRefusal(t, find("books", gormlock.Of("")), nil, "name")
		requireRefusal(t, find("books", gormlock.Of("books\x00")), nil, "name")
		requireRefusal(t, find("books", gormlock.NoWait, gormlock.SkipLocked), nil, "keep one")
		requireRefusal(t, tx.Clauses(gormlock.RowLock(nil)).Find(new([]Book)).Error, nil, "ForUpdate")
		require.False(t, l.locked(t, "books"))
		require.NoError(t, tx.Commit().Error)
	})
}

func TestOfQuotesAnyAlias(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		quote := "`"
		if l.Dialect == lock.Postgres {
			quote = `"`
		}
		for _, alias := range []string{"select", "Mixed Case", "a.b", `x"; DROP TABLE books; --`, "x`; DROP TABLE books; -- ", "*/ it's /*", "книги"} {
			t.Run(alias, func(t *testing.T) {
				table := "books " + quote + strings.ReplaceAll(alias, quote, quote+quote) + quote
				var ids []int
				require.NoError(t, l.begin(t).Table(table).Scopes(gormlock.ForUpdate(gormlock.Of(alias))).Pluck("id", &ids).Error)
				require.Len(t, ids, 3)
				require.True(t, l.locked(t, "books"))
			})
		}
	})
}

func TestSubqueryAsTableLocksOrIsRefused(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		for name, run := range map[string]func(*gorm.DB) *gorm.DB{
			"Find":  func(q *gorm.DB) *gorm.DB { return q.Find(new([]Book)) },
			"Count": func(q *gorm.DB) *gorm.DB { return q.Count(new(int64)) },
			"Joins": func(q *gorm.DB) *gorm.DB { return q.Joins("JOIN authors ON authors.id = t.id").Count(new(int64)) },
		} {
			t.Run(name, func(t *testing.T) {
				tx := l.begin(t)
				err := run(tx.Scopes(gormlock.ForUpdate()).Table("(?) AS t", tx.Model(&Book{}))).Error
				if l.Dialect.Family() == lock.MySQL {
					requireRefusal(t, err, errors.ErrUnsupported, "select from the table itself")
					return
				}
				require.NoError(t, err)
				require.True(t, l.locked(t, "books"))
			})
		}
	})
}

type Shelf struct {
	ID        int
	DeletedAt gorm.DeletedAt
	Books     []Book `gorm:"many2many:shelvings"`
}

func TestLockFollowsSoftDeleteAndJoinTables(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		l.witness.Exec(
			"CREATE TABLE shelves (id int PRIMARY KEY, deleted_at timestamp NULL)",
			"CREATE TABLE shelvings (shelf_id int, book_id int)",
			"INSERT INTO shelves VALUES (1, '2020-01-01'), (2, NULL)",
			"INSERT INTO shelvings VALUES (2, 2)",
		)
		tx, wanted := l.begin(t), gormlock.ForUpdate()
		var shelves []Shelf
		require.NoError(t, tx.Scopes(wanted).Where("id = 1").Or("id = 2").Preload("Books", wanted).Find(&shelves).Error)
		require.Equal(t, []Shelf{{ID: 2, Books: []Book{{ID: 2, AuthorID: 2}}}}, shelves)
		require.True(t, l.locked(t, "shelves"))
		require.True(t, l.locked(t, "books"))
		tx.Rollback()

		books := l.begin(t).Model(&shelves[0]).Scopes(wanted).Association("Books")
		require.EqualValues(t, 1, books.Count())
		require.NoError(t, books.Error)
		require.True(t, l.locked(t, "books"))
	})
}
