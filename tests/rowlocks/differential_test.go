package rowlocks_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/hints"

	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/sqlxlock"
)

var (
	seed    = flag.Uint64("seed", 1, "of the generated queries")
	queries = flag.Int("queries", 200, "how many queries to generate for each server")
)

// selected is a row of a generated query.
type selected struct {
	ID    int
	Other *int
}

func (selected) TableName() string { return "jobs" }

// way is how a query gets its lock.
type way int

const (
	unlocked way = iota
	byHand
	byTxlock
)

// runner runs q in a transaction, and calls inspect before that ends. The lock
// is meant for the main table alone if onlyMain is true.
type runner func(t *testing.T, s site, q query, w way, inspect func(rows []selected, onlyMain bool)) error

func runSqlx(t *testing.T, s site, q query, w way, inspect func([]selected, bool)) error {
	tx, err := s.sqlx.Unsafe().BeginTxx(t.Context(), readCommitted)
	require.NoError(t, err)
	defer tx.Rollback()
	var rows []selected
	switch {
	case w == unlocked:
		err = sqlx.Select(tx, &rows, q.String())
	case w == byHand && q.useOf && s.Dialect != lock.MariaDB:
		err = sqlx.Select(tx, &rows, q.String()+"\nFOR UPDATE OF "+q.name)
	case w == byHand:
		err = sqlx.Select(tx, &rows, q.String()+"\nFOR UPDATE")
	case q.useOf:
		err = sqlxlock.Select(t.Context(), tx, &rows, sqlxlock.ForUpdate(sqlxlock.Of(q.exact)), q.String())
	default:
		err = sqlxlock.Select(t.Context(), tx, &rows, sqlxlock.ForUpdate(), q.String())
	}
	if err == nil {
		inspect(rows, q.useOf)
	}
	return err
}

var errNoBuilder = errors.New("GORM cannot build this query")

func runGORM(t *testing.T, s site, q query, w way, inspect func([]selected, bool)) error {
	if q.with != "" || q.enclosed {
		return errNoBuilder
	}
	tx := s.gorm.Begin(readCommitted)
	require.NoError(t, tx.Error)
	defer tx.Rollback()
	db := tx.Table(q.table).Select(q.columns).Where(q.where)
	if q.join != "" {
		db = db.Joins(q.join)
	}
	if q.order != "" {
		db = db.Order(q.order).Limit(2)
	}
	if q.hint != "" {
		db = db.Clauses(hints.New("MAX_EXECUTION_TIME(60000)"), hints.CommentBefore("select", "app"), hints.CommentAfter("where", "filter"))
	}
	onlyMain := q.useOf || q.join != ""
	switch {
	case w == unlocked:
	case w == byHand && onlyMain && s.Dialect != lock.MariaDB:
		db = db.Clauses(clause.Locking{Strength: "UPDATE", Table: clause.Table{Name: q.name, Raw: true}})
	case w == byHand:
		db = db.Clauses(clause.Locking{Strength: "UPDATE"})
	case q.useOf:
		db = db.Scopes(gormlock.ForUpdate(gormlock.Of(clause.CurrentTable)))
	default:
		db = db.Scopes(func(db *gorm.DB) *gorm.DB { return db.Clauses(gormlock.ForUpdate()) })
	}
	var rows []selected
	if err := db.Find(&rows).Error; err != nil {
		return err
	}
	inspect(rows, onlyMain)
	return nil
}

// outcome is what became of one run.
type outcome struct {
	err      error
	ids      []int
	locksAll bool
}

func (s site) outcome(t *testing.T, run runner, q query, w way) outcome {
	var o outcome
	o.err = run(t, s, q, w, func(rows []selected, onlyMain bool) {
		var freeOwners []int
		free := s.free(t, q.main)
		if q.joinsOwner && !onlyMain {
			freeOwners = s.free(t, "owners")
		}
		for _, row := range rows {
			o.ids = append(o.ids, row.ID)
		}
		slices.Sort(o.ids)
		o.locksAll = !slices.ContainsFunc(rows, func(row selected) bool {
			return slices.Contains(free, row.ID) || row.Other != nil && slices.Contains(freeOwners, *row.Other)
		})
	})
	return o
}

// reasons has the words by which each listed refusal explains itself.
var reasons = map[string]string{
	listedSet:        "UNION, INTERSECT or EXCEPT",
	listedWith:       "through the WITH query",
	listedDerived:    "through a subquery in FROM",
	listedExecutable: "executable comment",
	listedEnclosed:   "no parentheses around it",
}

// isListed reports whether err refuses q for a listed reason that is true of it.
func isListed(q query, err error) bool {
	return errors.Is(err, errors.ErrUnsupported) && slices.ContainsFunc(q.listed, func(row string) bool {
		return row != "" && strings.Contains(err.Error(), reasons[row])
	})
}

func TestManualListsTheRefusalsThatTheComparisonExcuses(t *testing.T) {
	manual, err := os.ReadFile("../../docs/row-locks.md")
	require.NoError(t, err)
	for row := range reasons {
		assert.Contains(t, string(manual), "\n| "+row)
	}
}

func TestTxlockLocksWhateverAHandWrittenClauseLocks(t *testing.T) {
	eachSite(t, servers, nil, func(t *testing.T, s site) {
		g := grammar{dialect: s.Dialect.Family()}
		g.schema = g.either("public", s.Name)
		for _, name := range append(slices.Compact(slices.Clone(tableNames)), "owners") {
			s.witness.Exec("CREATE TABLE "+g.quote(name)+" (id int PRIMARY KEY, n int)", "INSERT INTO "+g.quote(name)+" VALUES (1, 1), (2, 2), (3, 3)")
		}
		for name, run := range map[string]runner{"sqlx": runSqlx, "gorm": runGORM} {
			t.Run(name, func(t *testing.T) {
				g.Rand = rand.New(rand.NewPCG(*seed, uint64(len(t.Name()))+uint64(name[0])))
				var accepted, excused, unsafe int
				for range *queries {
					q := g.query()
					if run(t, s, q, unlocked, func([]selected, bool) {}) != nil {
						continue
					}
					hand, ours := s.outcome(t, run, q, byHand), s.outcome(t, run, q, byTxlock)
					switch {
					case ours.err == nil:
						accepted++
						assert.True(t, ours.locksAll, "accepted, and rows are not locked (Of: %v):\n%s", q.useOf, q)
						assert.NotEmpty(t, ours.ids, q.String())
						if hand.err == nil {
							assert.Equal(t, hand.ids, ours.ids, q.String())
						}
					case hand.locksAll:
						excused++
						assert.True(t, isListed(q, ours.err), "locks by hand, and txlock says %v (Of: %v):\n%s", ours.err, q.useOf, q)
					case hand.err == nil:
						unsafe++
					}
				}
				t.Logf("%d accepted, %d refused as listed, %d refused that lock too little by hand", accepted, excused, unsafe)
				require.Greater(t, accepted, *queries/3, "the grammar makes too few valid queries")
				if name == "sqlx" {
					require.Positive(t, unsafe, "the witness must be able to see a lock that misses rows")
				}
			})
		}
	})
}
