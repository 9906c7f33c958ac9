package servers

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	_ "github.com/go-sql-driver/mysql" // driver "mysql"
)

// accountSQL runs at every start. MySQL's fresh root has no password.
const accountSQL = `CREATE USER IF NOT EXISTS '%[1]s'@'127.0.0.1' IDENTIFIED BY '%[2]s';
GRANT ALL ON *.* TO '%[1]s'@'127.0.0.1' WITH GRANT OPTION;
DROP USER IF EXISTS 'root'@'localhost', 'root'@'127.0.0.1', 'root'@'::1';
CREATE DATABASE IF NOT EXISTS txlock;
`

var (
	innoDBFlags = []string{
		"--bind-address=127.0.0.1",
		"--skip-name-resolve",
		"--skip-log-bin",
		"--max-connections=500",
		"--max-connect-errors=4294967295",
		"--character-set-server=utf8mb4",
		"--innodb-flush-log-at-trx-commit=2", // written at commit, but not synced
		"--innodb-flush-method=nosync",
		"--innodb-doublewrite=0",
	}
	mariaDBFlags = []string{"--plugin-load-add=metadata_lock_info", "--debug-no-sync"}
	mySQLFlags   = []string{"--performance-schema=ON", "--mysqlx=OFF"}
)

// MariaDB starts the system's MariaDB, with the metadata_lock_info plugin.
// Flags go to mariadbd after the defaults, which they override:
// "--innodb-rollback-on-timeout".
func (s *Set) MariaDB(ctx context.Context, flags ...string) (*Server, error) {
	server, err := s.addProduct(ctx, MariaDB)
	if err != nil {
		return nil, err
	}
	installer := filepath.Join(filepath.Dir(server.program), "..", "bin", "mariadb-install-db")
	err = server.prepare(ctx, installer, "--no-defaults", "--datadir="+server.path("data"),
		"--skip-test-db", "--skip-name-resolve", "--innodb-flush-method=nosync", "--debug-no-sync")
	if err != nil {
		return nil, err
	}
	return server, server.startInnoDB(ctx, slices.Concat(mariaDBFlags, flags))
}

// MySQL starts conda-forge's MySQL, with performance_schema. Flags are as for
// MariaDB.
func (s *Set) MySQL(ctx context.Context, flags ...string) (*Server, error) {
	return s.mysql(ctx, MySQL, flags)
}

// OldestMySQL is MySQL with the oldest version that txlock supports.
func (s *Set) OldestMySQL(ctx context.Context, flags ...string) (*Server, error) {
	return s.mysql(ctx, OldestMySQL, flags)
}

func (s *Set) mysql(ctx context.Context, product Product, flags []string) (*Server, error) {
	server, err := s.addProduct(ctx, product)
	if err != nil {
		return nil, err
	}
	err = server.prepare(ctx, server.program, "--no-defaults", "--datadir="+server.path("data"),
		"--initialize-insecure", "--innodb-flush-method=nosync", "--innodb-doublewrite=0")
	if err != nil {
		return nil, err
	}
	return server, server.startInnoDB(ctx, slices.Concat(mySQLFlags, flags))
}

func (s *Server) startInnoDB(ctx context.Context, flags []string) error {
	if err := s.write("account.sql", fmt.Sprintf(accountSQL, account, s.set.password)); err != nil {
		return err
	}
	s.Driver, s.DSN = "mysql", fmt.Sprintf("%s:%s@tcp(%s)/txlock?parseTime=true", account, s.set.password, s.Addr)
	s.args = slices.Concat([]string{
		"--no-defaults",
		"--datadir=" + s.path("data"),
		"--socket=" + s.path("sock"),
		"--pid-file=" + s.path("pid"),
		"--init-file=" + s.path("account.sql"),
		"--port=" + s.port,
	}, innoDBFlags, flags)
	s.stop, s.kill = syscall.SIGTERM, syscall.SIGKILL
	return s.Start(ctx)
}
