package httplock_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/httplock"
)

// wrapping is a Locker that hands out a transaction type of the user's own.
type wrapping[T any] struct {
	*txlock.Locker
	wrap func(*sql.Tx) T
}

func (l wrapping[T]) Transact(ctx context.Context, key txlock.Key, fn func(context.Context, T) error, opts ...txlock.TransactOption) error {
	return l.Locker.Transact(ctx, key, func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, l.wrap(tx)) }, opts...)
}

type ownTx interface{ tx() *sql.Tx }

// queries keeps its transaction as sqlc's code does.
type queries struct{ db txlock.Querier }

func (q *queries) tx() *sql.Tx { return q.db.(*sql.Tx) }

// opaqueTx shows nothing of its transaction.
type opaqueTx func() *sql.Tx

func (o opaqueTx) tx() *sql.Tx { return o() }

func TestTransactionTypeOfTheUsersOwn(t *testing.T) {
	s := onPostgres(t)
	for name, c := range map[string]struct {
		wrap    func(*sql.Tx) ownTx
		streams bool
	}{
		"wrapper": {func(tx *sql.Tx) ownTx { return &queries{tx} }, true},
		"opaque":  {func(tx *sql.Tx) ownTx { return opaqueTx(func() *sql.Tx { return tx }) }, false},
	} {
		s.run(name, func(t *testing.T, s *site) {
			lock := httplock.Middleware(wrapping[ownTx]{s.locker, c.wrap}, theKey)
			_, body := s.call(lock(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				own, _ := httplock.Tx[ownTx](r.Context())
				_, err := own.tx().Exec(addNote)
				assert.NoError(t, err)
				rows, err := own.tx().Query("SELECT generate_series(1, 3)")
				if !assert.NoError(t, err) {
					return
				}
				for rows.Next() {
					fmt.Fprint(w, "row ")
				}
				assert.NoError(t, rows.Err())
				fmt.Fprint(w, "end")
				assert.Equal(t, c.streams, s.notes() == 1, "committed before the handler returns")
			})))
			assert.Equal(t, "row row row end", body)
			assert.Equal(t, 1, s.notes())
		})
	}
}
