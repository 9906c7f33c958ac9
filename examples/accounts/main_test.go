package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/testdb"
)

// asInstance makes the test binary run as the service.
const asInstance = "ACCOUNTS_TEST_INSTANCE"

func TestMain(m *testing.M) {
	if os.Getenv(asInstance) != "" {
		main()
		return
	}
	m.Run()
}

// startTwo starts two processes of the service at once, and returns their URLs.
func startTwo(t *testing.T, d *testdb.Database, flags ...string) (urls [2]string) {
	self, err := os.Executable()
	require.NoError(t, err)
	var outputs [2]io.Reader
	for i := range outputs {
		cmd := exec.CommandContext(t.Context(), self, append([]string{"-addr", "127.0.0.1:0"}, flags...)...)
		cmd.Env = append(os.Environ(), asInstance+"=1", "DATABASE_URL="+d.URL)
		cmd.Stderr = os.Stderr
		outputs[i], err = cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
	}
	for i, output := range outputs {
		// GORM's log shares the output.
		for lines, found := bufio.NewScanner(output), false; !found; {
			require.True(t, lines.Scan(), "the instance did not start")
			urls[i], found = strings.CutPrefix(lines.Text(), "listening on ")
		}
		go func() { _, _ = io.Copy(io.Discard, output) }()
	}
	return urls
}

func postEntry(t *testing.T, url string, account, amount int) (status int) {
	res, err := http.Post(fmt.Sprintf("%s/accounts/%d/entries", url, account), "application/json", strings.NewReader(fmt.Sprintf(`{"amount": %d}`, amount)))
	if !assert.NoError(t, err) {
		return 0
	}
	defer res.Body.Close()
	return res.StatusCode
}

// rush deposits 100, has both instances withdraw all of it four times at once,
// and returns how many withdrawals succeeded.
func rush(t *testing.T, urls [2]string, account int) int {
	require.Equal(t, http.StatusCreated, postEntry(t, urls[0], account, 100))
	var paid atomic.Int32
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			if status := postEntry(t, urls[i%2], account, -100); status == http.StatusCreated {
				paid.Add(1)
			} else {
				assert.Equal(t, http.StatusUnprocessableEntity, status)
			}
		})
	}
	clients.Wait()
	return int(paid.Load())
}

func balanceSeenBy(t *testing.T, url string, account int) string {
	res, err := http.Get(fmt.Sprintf("%s/accounts/%d", url, account))
	require.NoError(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return string(body)
}

var engines = []testdb.Target{testdb.PostgresPgx, testdb.BouncerPgx, testdb.MariaDB, testdb.MySQL}

func TestTwoInstancesNeverOverdraw(t *testing.T) {
	testdb.Each(t, engines, func(t *testing.T, d *testdb.Database) {
		const rounds = 25
		urls := startTwo(t, d)
		for account := range rounds {
			require.Equal(t, 1, rush(t, urls, account))
			require.JSONEq(t, `{"balance": 0}`, balanceSeenBy(t, urls[1], account))
		}
		var entries, total int
		require.NoError(t, d.Witness(t).QueryRow("SELECT COUNT(*), SUM(amount) FROM account_entries").Scan(&entries, &total))
		assert.Equal(t, 2*rounds, entries)
		assert.Zero(t, total)
	})
}

func TestTwoInstancesWithoutTheLockOverdraw(t *testing.T) {
	testdb.Each(t, engines, func(t *testing.T, d *testdb.Database) {
		urls := startTwo(t, d, "-no-lock")
		for account := range 500 {
			if paid := rush(t, urls, account); paid > 1 {
				t.Logf("overdrawn in round %d", account+1)
				assert.JSONEq(t, fmt.Sprintf(`{"balance": %d}`, 100-100*paid), balanceSeenBy(t, urls[1], account))
				return
			}
		}
		t.Error("no account was overdrawn, so the test with the lock proves nothing")
	})
}
