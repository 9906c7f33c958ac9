module github.com/txlock/txlock

go 1.24.0

// These are the oldest versions that txlock works with, so that adding it
// upgrades nothing in an application. tests/go.mod has the newest.
require (
	github.com/DATA-DOG/go-sqlmock v1.5.2
	github.com/go-sql-driver/mysql v1.9.0
	github.com/jackc/pgx/v5 v5.8.0
	github.com/jmoiron/sqlx v1.3.5
	github.com/spf13/pflag v1.0.7
	golang.org/x/sys v0.1.0
	gorm.io/gorm v1.30.0
)

require (
	filippo.io/edwards25519 v1.1.0 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.2 // indirect
	github.com/jinzhu/inflection v1.0.0 // indirect
	github.com/jinzhu/now v1.1.5 // indirect
	golang.org/x/sync v0.17.0 // indirect
	golang.org/x/text v0.29.0 // indirect
)
