package testdb

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
)

type task func(ctx context.Context, db *sql.DB) error

// administer runs do on a pool that it closes again, so that a test's leak
// checks find no connection or goroutine of this package.
func administer(t testing.TB, driver, dsn string, do task) {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	defer db.Close()
	// Not t.Context, which is already cancelled during clean-up.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	require.NoError(t, do(ctx, db), "administering the test server")
}

func execute(statement string) task {
	return func(ctx context.Context, db *sql.DB) error {
		_, err := db.ExecContext(ctx, statement)
		return err
	}
}
