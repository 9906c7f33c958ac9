package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/errgroup"

	"github.com/txlock/txlock"
)

const (
	accounts       = 5
	openingBalance = 1000
	transfersEach  = 50

	updates = 2 * workers * transfersEach
	money   = accounts * openingBalance
)

const (
	accountColumns  = `balance integer NOT NULL DEFAULT %d, updates integer NOT NULL DEFAULT 0`
	readAccountSQL  = `SELECT balance, updates FROM %s WHERE id = ?`
	writeAccountSQL = `UPDATE %s SET balance = ?, updates = ? WHERE id = ?`
	auditSQL        = `SELECT sum(balance) AS balance, sum(updates) AS updates FROM %s`
)

// An account counts its updates, so that a lost one shows even where the
// errors in the balances cancel out.
type account struct{ Balance, Updates int }

type transfer struct {
	table            string
	from, to, amount int
}

func (d demo) showTransfers(ctx context.Context) error {
	fmt.Fprintf(d.out, "\n%d workers make %d transfers each between %d accounts, which hold $%d in all.\n",
		workers, transfersEach, accounts, money)
	if _, err := d.runTransfers(ctx, "without the lock:", d.unlocked); err != nil {
		return err
	}
	total, err := d.runTransfers(ctx, "with XactLockAll:", d.locked)
	if err == nil && total != (account{Balance: money, Updates: updates}) {
		return errors.New("the locked run lost updates")
	}
	return err
}

// locked differs from unlocked by one call.
func (d demo) locked(ctx context.Context, t transfer) error {
	return d.inTransaction(ctx, func(tx *sqlx.Tx) error {
		account := txlock.Namespace(t.table)
		keys := []txlock.Key{account.ID(int64(t.from)), account.ID(int64(t.to))}
		if err := txlock.XactLockAll(ctx, tx, keys); err != nil {
			return err
		}
		return t.apply(ctx, tx)
	})
}

func (d demo) unlocked(ctx context.Context, t transfer) error {
	if d.sqlite { // see sqliteNote
		return t.apply(ctx, d.db)
	}
	return d.inTransaction(ctx, func(tx *sqlx.Tx) error { return t.apply(ctx, tx) })
}

// apply reads each account and writes it back changed, which is safe only
// if nobody else does so in between.
func (t transfer) apply(ctx context.Context, db sqlx.ExtContext) error {
	read, write := db.Rebind(fmt.Sprintf(readAccountSQL, t.table)), db.Rebind(fmt.Sprintf(writeAccountSQL, t.table))
	// In the order of their ids, so that the unlocked run does not deadlock.
	for _, id := range []int{min(t.from, t.to), max(t.from, t.to)} {
		var a account
		if err := sqlx.GetContext(ctx, db, &a, read, id); err != nil {
			return err
		}
		work()
		change := t.amount
		if id == t.from {
			change = -change
		}
		if _, err := db.ExecContext(ctx, write, a.Balance+change, a.Updates+1, id); err != nil {
			return err
		}
	}
	return nil
}

func (d demo) inTransaction(ctx context.Context, fn func(*sqlx.Tx) error) error {
	tx, err := d.db.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// runTransfers makes the same transfers on fresh accounts each time, and
// reports and returns the accounts' sums.
func (d demo) runTransfers(ctx context.Context, label string, send func(context.Context, transfer) error) (total account, err error) {
	err = d.withTable(ctx, fmt.Sprintf(accountColumns, openingBalance), accounts, func(table string) error {
		group, groupCtx := errgroup.WithContext(ctx)
		for worker := range uint64(workers) {
			group.Go(func() error {
				random := rand.New(rand.NewPCG(worker, 0))
				for range transfersEach {
					pair := random.Perm(accounts)
					if err := send(groupCtx, transfer{table, pair[0], pair[1], 1 + random.IntN(20)}); err != nil {
						return err
					}
				}
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := d.db.GetContext(ctx, &total, fmt.Sprintf(auditSQL, table)); err != nil {
			return err
		}
		fmt.Fprintf(d.out, "  %s %3d of %d updates lost, and the accounts hold $%d\n", label, updates-total.Updates, updates, total.Balance)
		return nil
	})
	return total, err
}
