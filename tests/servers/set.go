// Package servers runs private database servers on loopback ports, for tests,
// benchmarks and the demo. It needs a Unix system.
//
// The servers do not call fsync. Their commits survive a crash of the server's
// process, but not of the machine.
package servers

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// account is every server's superuser.
const account = "txlock"

// janitorScript waits for its input to close, which happens however this
// process ends. Then it kills what is still running and removes the folder.
const janitorScript = `
cat >/dev/null
for file in "$1"/*.running; do
	read -r signal pid <"$file" && kill "-$signal" "$pid" || continue
	tries=0
	while kill -0 "$pid" && [ $((tries += 1)) -le 50 ]; do sleep 0.1; done
done
rm -rf "$1"`

// A Set is a temporary folder and the servers that live in it. If the process
// ends without Close, even by SIGKILL, they are stopped and removed all the
// same. Servers may be started concurrently.
type Set struct {
	dir      string
	password string
	owner    *syscall.Credential // who runs the servers; nil for this process's user
	janitor  *exec.Cmd
	lifeline io.Closer // the janitor's input

	mu      sync.Mutex
	servers []*Server
}

// NewSet returns an empty set. Under root its servers run as nobody, since
// PostgreSQL and PgBouncer refuse root.
func NewSet() (*Set, error) {
	owner, err := unprivileged()
	if err != nil {
		return nil, fmt.Errorf("servers: %w", err)
	}
	dir, err := os.MkdirTemp("", "txlock-servers-")
	if err != nil {
		return nil, fmt.Errorf("servers: %w", err)
	}
	s := &Set{dir: dir, password: rand.Text(), owner: owner}
	if err := s.startJanitor(); err != nil {
		return nil, errors.Join(fmt.Errorf("servers: %w", err), os.Remove(dir))
	}
	return s, nil
}

func (s *Set) startJanitor() (err error) {
	// Each server's own folder inside is private to the user who runs it.
	if err := os.Chmod(s.dir, 0o711); err != nil {
		return err
	}
	s.janitor = exec.Command("sh", "-c", janitorScript, "txlock-janitor", s.dir)
	s.janitor.Dir = "/"
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.lifeline, err = s.janitor.StdinPipe(); err != nil {
		return err
	}
	return s.janitor.Start()
}

// Close kills the servers and removes their data. A second call does nothing.
func (s *Set) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.janitor == nil {
		return nil
	}
	for _, server := range slices.Backward(s.servers) {
		server.Kill()
	}
	err := errors.Join(os.RemoveAll(s.dir), s.lifeline.Close(), s.janitor.Wait())
	s.janitor = nil
	return err
}

// add reserves a folder and a port for a server.
func (s *Set) add(name string) (*Server, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The name is short because a socket's path is limited to about 100 bytes.
	dir := filepath.Join(s.dir, strconv.Itoa(len(s.servers)))
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	server := &Server{Name: name, Addr: "127.0.0.1:" + port, set: s, dir: dir, port: port}
	s.servers = append(s.servers, server)
	return server, s.handOver(dir)
}

// handOver gives a file to the user who runs the servers.
func (s *Set) handOver(path string) error {
	if s.owner == nil {
		return nil
	}
	return os.Chown(path, int(s.owner.Uid), int(s.owner.Gid))
}

func unprivileged() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseInt(nobody.Uid, 10, 64)
	gid, gidErr := strconv.ParseInt(nobody.Gid, 10, 64)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
