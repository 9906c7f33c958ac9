// Package sqlxlock is txlock for sqlx. Keys, options and errors are those of
// package [txlock].
//
// Lock a key until the transaction ends:
//
//	err := sqlxlock.XactLock(ctx, tx, txlock.Namespace("account").ID(id))
//
// Lock the rows that a query selects:
//
//	err := sqlxlock.Get(ctx, tx, &account, sqlxlock.ForUpdate(), "SELECT * FROM accounts WHERE id = $1", id)
//
// [Claim] hands a worker the next rows that no other worker has, and a [Locker]
// runs functions in transactions of its own.
//
// The engine is known from sqlx's driver name: pgx, postgres, mysql, mariadb,
// sqlite or sqlite3. Under any other name it is what txlock's middleware says,
// else PostgreSQL, or the server's answer where a query would read differently.
// Key locks on MySQL and MariaDB need that middleware:
//
//	pool, err := txlock.Open("mysql", dsn)
//	db := sqlx.NewDb(pool, "mysql")
package sqlxlock
