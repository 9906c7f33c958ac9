package rowlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

// repeats reports whether the query must run again once it holds its rows. When
// the server locks a row, it reads that row anew and tests its columns again.
// What the query joins, and what its subqueries say, stays as it was when the
// query began, which may be before the previous holder's commit.
func (s *Statement) repeats() bool {
	return (s.lock.Fresh || s.lock.Claims) && s.query.ReadsSeveralTables()
}

const (
	maxRuns = 8
	// After so many runs only its key identifies a row. The other columns may
	// differ in every run, as a clock or a count does.
	exactRuns = 3
)

// fetch returns the whole result of text. If the statement repeats, every row of
// that comes from a run which began after the row was locked.
func (r *run) fetch(ctx context.Context, text string) (*Result, error) {
	result, err := r.fetchOnce(ctx, text)
	if err != nil || !r.repeats() || r.lock.SkipLocked && len(result.read) == 0 || r.comesFromMock(ctx, result) {
		return result, err
	}
	held := map[string]bool{}
	for runs := 2; runs <= maxRuns; runs++ {
		for _, row := range result.read {
			held[identity(row)], held[identity(result.key(row))] = true, true
		}
		// A query whose first rows keep changing is asked about those that it has locked.
		again, narrowed := text, false
		if r.lock.Claims && len(result.read) > 0 && (runs > 2 || r.query.IsRandom()) {
			if again, narrowed = r.narrow(text, result); !narrowed && r.query.IsRandom() {
				return result, nil
			}
		}
		next, err := r.fetchOnce(ctx, again)
		if r.turnedAway(err) {
			return result, nil
		} else if err != nil {
			return nil, err
		}
		result = next
		settled := slices.DeleteFunc(slices.Clone(result.read), func(row []driver.Value) bool {
			if runs > exactRuns {
				row = result.key(row)
			}
			return !held[identity(row)]
		})
		// A busy queue has new rows for every run. They are left for the next query.
		if len(settled) == len(result.read) && !narrowed || r.lock.SkipLocked && len(settled) > 0 {
			result.read = settled
			return result, nil
		}
	}
	return nil, &lock.Failure{Outcome: lock.Stale, Reason: fmt.Sprintf("the query selected other rows in each of %d runs, so what it joins may be "+
		"older than their locks; select the rows' key as id or as the first column, and order them fully", maxRuns)}
}

// plainKey matches the keys that can stand in quotes as they are, in any SQL mode.
var plainKey = regexp.MustCompile(`^[\w.:/@-]+$`)

// narrow returns text for the rows of result alone, or text itself and false.
func (r *run) narrow(text string, result *Result) (string, bool) {
	if len(result.columns) == 0 {
		return text, false
	}
	keys := make([]string, len(result.read))
	for i, row := range result.read {
		switch key := row[result.keyColumn()].(type) {
		case int64, uint64:
			keys[i] = fmt.Sprint(key)
		case string, []byte:
			if keys[i] = fmt.Sprintf("%s", key); !plainKey.MatchString(keys[i]) {
				return text, false
			}
			keys[i] = "'" + keys[i] + "'"
		default:
			return text, false
		}
	}
	if narrowed, ok := r.query.Narrowed(text, result.columns[result.keyColumn()].Name(), strings.Join(keys, ", ")); ok {
		return narrowed, true
	}
	return text, false
}

func (r *run) fetchOnce(ctx context.Context, text string) (*Result, error) {
	rows, err := r.send(ctx, text)
	if err != nil {
		return nil, err
	}
	return readAll(rows)
}

// comesFromMock reports whether result comes from sqlmock, where a second run might
// match the test's next query. Nearly every real driver names its columns' types,
// and so is not asked.
func (r *run) comesFromMock(ctx context.Context, result *Result) bool {
	if len(result.columns) == 0 || result.columns[0].DatabaseTypeName() == "" {
		_, _ = r.Exec(ctx, "SELECT 1") // The next run reports any real failure.
	}
	return r.isMock
}

// keyColumn returns the column that is probably the key: id, else the first.
func (r *Result) keyColumn() int {
	return max(0, slices.IndexFunc(r.columns, func(c *sql.ColumnType) bool { return strings.EqualFold(c.Name(), "id") }))
}

func (r *Result) key(row []driver.Value) []driver.Value {
	i := r.keyColumn()
	return row[i:min(i+1, len(row))]
}

// identity returns a string that is equal for rows with equal values.
func identity(row []driver.Value) string {
	var text []byte
	for _, value := range row {
		if bytes, ok := value.([]byte); ok {
			text = fmt.Appendf(text, "%d:%s,", len(bytes), bytes)
		} else {
			text = fmt.Appendf(text, "%#v,", value)
		}
	}
	return string(text)
}
