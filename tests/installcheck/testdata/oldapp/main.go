// Oldapp stands for an application that has not upgraded its libraries.
package main

import (
	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/jmoiron/sqlx"
	_ "github.com/spf13/pflag"
	_ "gorm.io/gorm"
)

func main() {}
