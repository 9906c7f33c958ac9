//go:build linux

package command_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/tests/testdb"
)

// listing is an element of ls --json, as the manual describes it.
type listing struct {
	Key     string    `json:"key"`
	Name    string    `json:"name"`
	Holders []session `json:"holders"`
	Waiters []struct {
		BlockedBy []int64 `json:"blocked_by"`
	} `json:"waiters"`
}

type session struct {
	PID         int64  `json:"pid"`
	Mode        string `json:"mode"`
	User        string `json:"user"`
	Application string `json:"application"`
}

func (p *process) listings(t *testing.T) (listings []listing) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(p.exits(t, 0).stdout.String()), &listings))
	return listings
}

func TestListShowsWaitersBeneathHolders(t *testing.T) {
	testdb.Each(t, servers, func(t *testing.T, d *testdb.Database) {
		assert.Equal(t, "[]\n", spawn(t, d.URL, "ls", "--json").exits(t, 0).stdout.String())
		holder, other := hold(t, d.URL, "nightly-report"), hold(t, d.URL, "--pair", "-1,2")
		waiter := spawn(t, d.URL, script("true", "nightly-report")...)

		// A waiter is off the server for a moment between its attempts.
		var all []listing
		for len(all) == 0 || len(all[0].Waiters) == 0 || len(all[0].Waiters[0].BlockedBy) == 0 {
			require.False(t, waiter.ended())
			all = spawn(t, d.URL, "ls", "--json").listings(t)
			require.Len(t, all, 2)
		}
		assert.Equal(t, []string{"7440995589958059143", "-1,2"}, []string{all[0].Key, all[1].Key})
		pid := all[0].Holders[0].PID
		assert.Equal(t, sessionsOn(t, d.Witness(t), 3)[0].PID, pid)
		assert.Equal(t, []int64{pid}, all[0].Waiters[0].BlockedBy)
		assert.NotNil(t, all[1].Waiters)
		if d.Dialect != lock.MariaDB {
			assert.Contains(t, all[0].Holders[0].Application, fmt.Sprintf("txlock %d@", holder.Process.Pid))
		}

		var text string
		for !strings.Contains(text, "waits") {
			require.False(t, waiter.ended())
			text = spawn(t, d.URL, "ls", "nightly-report", "unused").exits(t, 0).stdout.String()
		}
		assert.Regexp(t, fmt.Sprintf(`^KEY .*\nnightly-report \(7440995589958059143\) +holds +exclusive +%d .*\n  nightly-report .* waits .*\n$`, pid), text)

		holder.release(t)
		waiter.exits(t, 0)
		other.release(t)
	})
}

func TestListEscapesTheServersText(t *testing.T) {
	const hostile = "a\x1b[2J\t\n\u009b\u202e世"
	d := testdb.New(t, testdb.MySQL)
	hold(t, d.URL+"?connectionAttributes=program_name:"+url.QueryEscape(hostile), "job")
	assert.Contains(t, spawn(t, d.URL, "ls").exits(t, 0).stdout.String(), `a\x1b[2J\t\n\u009b\u202e世`)
	p := spawn(t, d.URL, "ls", "--json")
	assert.Equal(t, hostile, p.listings(t)[0].Holders[0].Application)
	assert.Contains(t, p.stdout.String(), `a\u001b[2J\t\n\u009b\u202e世`)
}

func TestListWithoutPrivilegeFallsBackToHolders(t *testing.T) {
	d := testdb.New(t, testdb.MySQL)
	witness := d.Witness(t)
	for _, statement := range []string{"CREATE USER %s IDENTIFIED BY 'pw'", "GRANT SELECT ON %s.* TO %[1]s"} {
		_, err := witness.Exec(fmt.Sprintf(statement, d.Name))
		require.NoError(t, err)
	}
	t.Cleanup(func() {
		_, err := witness.Exec("DROP USER " + d.Name)
		assert.NoError(t, err)
	})
	limited, err := url.Parse(d.URL)
	require.NoError(t, err)
	limited.User = url.UserPassword(d.Name, "pw")
	hold(t, d.URL, "job")

	p := spawn(t, limited.String(), "ls").exits(t, exitUnavailable)
	assert.Regexp(t, "performance_schema.*txlock ls KEY", p.stderr.String())
	assert.Empty(t, p.stdout.String())

	p = spawn(t, limited.String(), "ls", "--json", "job", "free", "job")
	got := p.listings(t)
	require.Len(t, got, 1)
	assert.Equal(t, "job", got[0].Name)
	assert.Equal(t, []session{{PID: sessionsOn(t, witness, 1)[0].PID, Mode: "exclusive"}}, got[0].Holders)
	assert.Nil(t, got[0].Waiters)
	assert.Regexp(t, "only the holders.*performance_schema", p.stderr.String())
}
