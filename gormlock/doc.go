// Package gormlock is txlock for GORM: locks on keys ([XactLock], [Locker]),
// locks on rows ([ForUpdate]) and a worker's step ([Claim]). A lock lasts until
// its transaction ends.
//
//	err := db.Transaction(func(tx *gorm.DB) error {
//		if err := gormlock.XactLock(tx, txlock.Name("payroll")); err != nil {
//			return err
//		}
//		return tx.Scopes(gormlock.ForUpdate()).First(&account, id).Error
//	})
//
// On MySQL and MariaDB, locks on keys need a database from [txlock.Open], given
// to GORM as mysql.New(mysql.Config{Conn: db}).
//
// # Row locks
//
// A lock makes the locked rows current. What the query joins or preloads can be
// older than the lock, unless that has [Fresh].
//
// Count locks the rows that it counts. A query with Joins locks the model's
// table, unless [Of] says otherwise. Preloaded rows are locked only if Preload
// is given the lock. There the lock comes first, and a condition after it is a
// struct, a map or a gorm.Expr, because GORM ignores a string in that place:
//
//	tx.Preload("Books", lock, gorm.Expr("year > ?", 2000))
//
// These give an error where a plain clause.Locking locks less than it seems to:
//
//   - no transaction, as under db.Connection or in a hook with SkipDefaultTransaction
//   - Raw, Exec, Create, Save, Update and Delete, and the write of FirstOrCreate
//   - Distinct and Group on PostgreSQL
//   - a subquery as the table on MySQL and MariaDB
//   - [NoWait] on MySQL and MariaDB with a count that is distinct, grouped or
//     beside other columns
//   - [SkipLocked] where a subquery without a lock picks the rows
//   - two different locks on one query
//
// # What the library cannot see
//
// GORM discards the lock, with no error, in these places:
//
//   - gorm.G[T](tx.Scopes(lock)) and a NewDB session of tx.Scopes(lock). Write
//     gorm.G[T](tx, lock).
//   - An argument of Joins, or a handle that serves as a group of conditions, as
//     in tx.Where(tx.Scopes(lock)). Put the lock on the outer query.
//   - Preload, after a condition with named arguments or for a relation that is
//     also in Joins. [Plugin.Strict] finds both.
//   - Raw as a subquery, and Raw or Exec on a chain that has run its locking query.
//
// And these lock or report less than they seem to:
//
//   - A locking subquery is only rendered. Nothing checks for a transaction,
//     [Timeout] and [Fresh] do nothing there, and on SQLite it takes no lock.
//   - A many2many Preload locks the related rows, and not the link table's.
//   - On MySQL and MariaDB a shared lock whose columns all come from a secondary
//     index, as Count's and Pluck's may, locks only the index's entries. What was
//     read cannot change, but other columns can. Use [ForUpdate], or read whole rows.
//   - If a scope returns a session, as WithContext and Debug do, Scan may lose
//     any error, the lock's included. Call them before Scopes, or use Find.
//
// # Plugin
//
// The optional [Plugin] holds default options, for keys and with
// [Plugin.RowDefaults] for rows. [Plugin.Strict] also finds the plain
// clause.Locking and "gorm:query_option" that lock nothing:
//
//	err := db.Use(gormlock.NewPlugin(txlock.Timeout(5 * time.Second)).Strict())
package gormlock
