package txlock

import (
	"context"
	"sync"
	"time"

	"github.com/txlock/txlock/internal/driver"
	"github.com/txlock/txlock/internal/engine"
	"github.com/txlock/txlock/internal/lock"
	"github.com/txlock/txlock/internal/sched"
)

// job is the lock of Do: it is held on a connection of its own, and proven with
// a heartbeat.
type job struct {
	*call

	dialect      lock.Dialect
	engine       engine.Sessions
	ticket       *sched.Ticket
	conn         driver.Conn
	id           lock.ID   // the key, or the slot of it that is held
	lastAnswered time.Time // when the last answered statement was sent

	connInUse        chan struct{}   // a mutex for conn, whose wait a context can end
	statements       context.Context // ends when the connection is to be given up
	cancelStatements context.CancelFunc
	lost             context.Context // ends with the loss as its cause
	markLost         context.CancelCauseFunc
	finished         chan struct{} // closed when fn has returned
	closed           chan struct{} // closed when conn has been released
	finishOnce       sync.Once

	mu       sync.Mutex
	cancelFn context.CancelCauseFunc
	watchdog *time.Timer // nil until the job is watched
	ending   bool        // fn returned before that, and its goroutine does the release
}

func (j *job) interval() time.Duration { return j.lossTimeout / 4 }

func (j *job) take(ctx context.Context, req lock.Request) (err error) {
	j.lastAnswered = time.Now()
	j.id, err = j.engine.Hold(ctx, j.conn, req, lock.Expiry(j.lossTimeout))
	// After a long wait the age of the grant is unknown.
	if err == nil && time.Since(j.lastAnswered) > j.interval() {
		j.lastAnswered = time.Now()
		if err := j.engine.Beat(ctx, j.conn, j.id); err != nil {
			return lock.Broken(err)
		}
	}
	return err
}

// onLoss has cancel called if the lock is lost, or has been.
func (j *job) onLoss(cancel context.CancelCauseFunc) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.cancelFn = cancel; j.lost.Err() != nil {
		cancel(context.Cause(j.lost))
	}
}

func (j *job) lose(reason string, cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.markLost(j.subject().Explain(&lock.Failure{Outcome: lock.Lost, Reason: "the lock was lost: " + reason, Err: cause}))
	if j.cancelFn != nil {
		j.cancelFn(context.Cause(j.lost))
	}
	if j.ending {
		j.cancelStatements()
	}
}

// start prepares a job whose lock has just been taken.
func (j *job) start() {
	j.lost, j.markLost = context.WithCancelCause(context.Background())
	j.statements, j.cancelStatements = context.WithCancel(context.Background())
	j.connInUse, j.finished, j.closed = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	j.ticket.SameDatabase = j.sameDatabase
}

// watch starts the watchdog and the heartbeat, which go on until [job.release].
func (j *job) watch() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.statements.Err() != nil {
		return
	}
	// The timer is apart from the beat, as lib/pq ignores a statement's
	// deadline on a silent network.
	j.watchdog = time.AfterFunc(time.Until(j.lastAnswered.Add(j.lossTimeout)), func() {
		j.lose("the server did not answer for "+j.lossTimeout.String(), nil)
	})
	if !j.ending {
		go func() { j.end(j.beat(j.watchdog)) }()
	}
}

// end gives up the connection once fn has returned. err is why the lock could not
// be proven or released.
func (j *job) end(err error) {
	if lock.Is(err, lock.Lost) {
		j.lose(err.Error(), nil)
	} else if err != nil {
		j.lose("its connection failed", err)
	}
	// The server may still hold it, and then it should until fn returns.
	<-j.finished
	j.mu.Lock()
	if j.cancelStatements(); j.watchdog != nil {
		j.watchdog.Stop()
	}
	j.mu.Unlock()
	j.conn.Release(err != nil)
	j.ticket.Leave()
	close(j.closed)
}

// beat proves the lock until fn has returned, and then releases it. It keeps
// j.connInUse when it returns.
func (j *job) beat(watchdog *time.Timer) error {
	next := time.NewTimer(time.Until(j.lastAnswered.Add(j.interval())))
	defer next.Stop()
	for {
		select {
		case <-j.finished:
			j.connInUse <- struct{}{}
			return j.engine.Release(j.statements, j.conn, j.id)
		case <-next.C:
		}
		next.Reset(j.interval())
		j.connInUse <- struct{}{}
		sent := time.Now()
		if err := j.engine.Beat(j.statements, j.conn, j.id); err != nil {
			return err
		}
		<-j.connInUse
		watchdog.Reset(time.Until(sent.Add(j.lossTimeout)))
	}
}

// release returns nil only if the lock stood all the while. It may be called again.
func (j *job) release() error {
	j.finishOnce.Do(func() {
		close(j.finished)
		j.mu.Lock()
		j.ending = j.watchdog == nil
		j.mu.Unlock()
		if j.ending {
			j.connInUse <- struct{}{}
			j.end(j.engine.Release(j.statements, j.conn, j.id))
			return
		}
		select {
		case <-j.closed:
		case <-j.lost.Done():
			j.cancelStatements()
			select {
			case <-j.closed:
			case <-time.After(min(j.interval(), time.Second)):
				j.ticket.Unlocked()
			}
		}
	})
	return context.Cause(j.lost)
}

// sameDatabase reports whether tx would certainly wait for this very lock.
func (j *job) sameDatabase(ctx context.Context, tx driver.Tx) bool {
	if j.id != j.request.IDs[0] {
		return false // It holds another slot of the key.
	}
	if tx.Dialect(ctx).Family() != j.dialect.Family() {
		return false
	}
	theirs, err := j.engine.Identify(ctx, tx, j.id)
	if err != nil || theirs == "" {
		return false
	}
	select {
	case j.connInUse <- struct{}{}:
		defer func() { <-j.connInUse }()
	case <-j.closed:
		return false
	case <-j.lost.Done():
		return false
	case <-ctx.Done():
		return false
	}
	ours, err := j.engine.Identify(j.statements, j.conn, j.id)
	return err == nil && ours == theirs
}

// unwatchedJobs puts off [job.watch] for the jobs of a Locker. Starting a goroutine and its
// timers costs as much as a round trip to a nearby server, and many jobs end long
// before their first heartbeat. One timer starts those that are still running.
type unwatchedJobs struct {
	mu   sync.Mutex
	jobs []*job
}

// watchDelay is less than the shortest interval between heartbeats.
const watchDelay = 20 * time.Millisecond

func (u *unwatchedJobs) add(j *job) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.jobs = append(u.jobs, j); len(u.jobs) == 1 {
		time.AfterFunc(watchDelay, u.watchAll)
	}
}

func (u *unwatchedJobs) watchAll() {
	u.mu.Lock()
	jobs := u.jobs
	u.jobs = nil
	u.mu.Unlock()
	for _, j := range jobs {
		j.watch()
	}
}
