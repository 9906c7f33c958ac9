package simulation_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/sched"
	"github.com/txlock/txlock/lease"
)

// holdElsewhere takes the lease in another process.
func holdElsewhere(t *testing.T, p *leasePool) (release func()) {
	_, other := newLeasePool(p.row)
	l, err := other.Lock(t.Context(), leaseKey)
	if err != nil {
		t.Fatal(err)
	}
	return func() {
		if err := other.Release(t.Context(), leaseKey, l.Token); err != nil {
			t.Error(err)
		}
	}
}

// lineUp starts n callers, each once the one before is waiting. wait returns their errors.
func lineUp(n int, call func(i int) error) (wait func() []error) {
	var wg sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		wg.Go(func() { errs[i] = call(i) })
		synctest.Wait()
	}
	return func() []error {
		wg.Wait()
		return errs
	}
}

func TestOneLeaseWaiterPollsAndAllAreServedInOrder(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		const waiters = 200
		release := holdElsewhere(t, p)
		var served []int // guarded by the row's mutex
		wait := lineUp(waiters, func(i int) error {
			return store.Do(t.Context(), leaseKey, func(context.Context, *lease.Lease) error {
				p.locked(func() { served = append(served, i) })
				time.Sleep(ms)
				return nil
			})
		})
		time.Sleep(10 * time.Second)
		if polls := len(p.arrived("acquire")); polls < 100 || polls > 201 {
			t.Errorf("%d polls in 10 s, want one every 50 to 100 ms", polls)
		}
		release()
		released := time.Now()
		if err := errors.Join(wait()...); err != nil || len(served) != waiters || !slices.IsSorted(served) {
			t.Errorf("got %v, and the order %v", err, served)
		}
		// Only the first has to find out by polling.
		if took, want := time.Since(released), 100*ms+waiters*ms; took > want {
			t.Errorf("the line took %v, want at most %v", took, want)
		}
		if !sched.For(p).Idle() {
			t.Error("the scheduler has kept something")
		}
	})
}

func TestBusyLineForALeaseLetsAnotherProcessIn(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		busy, stop := context.WithCancel(t.Context())
		wait := lineUp(3, func(int) (err error) {
			for err == nil {
				err = store.Do(busy, leaseKey, func(context.Context, *lease.Lease) error { time.Sleep(time.Second); return nil }, lease.Forever)
			}
			return nil
		})
		_, other := newLeasePool(p.row)
		if _, err := other.Lock(t.Context(), leaseKey, lease.Timeout(time.Minute)); err != nil {
			t.Error(err)
		}
		stop()
		wait()
	})
}

func TestLineForALeasePollsAsOftenAsItsMostEagerWaiter(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		release := holdElsewhere(t, p)
		wait := lineUp(2, func(i int) error {
			return store.Do(t.Context(), leaseKey, func(context.Context, *lease.Lease) error { return nil },
				lease.RetryEvery([]time.Duration{30 * time.Second, 10 * ms}[i]), lease.Timeout(time.Minute))
		})
		time.Sleep(200 * ms)
		release()
		if err := errors.Join(wait()...); err != nil || time.Since(p.start) > 210*ms {
			t.Errorf("got %v after %v, want both served within 10 ms of the release", err, time.Since(p.start))
		}
	})
}

func TestNextLeaseWaiterPollsWhenTheFirstLeaves(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		holdElsewhere(t, p)
		first, cancel := context.WithCancel(t.Context())
		wait := lineUp(2, func(i int) error {
			_, err := store.Lock([]context.Context{first, t.Context()}[i], leaseKey)
			return err
		})
		cancel()
		if errs := wait(); !errors.Is(errs[0], context.Canceled) || errs[1] != nil {
			t.Errorf("got %v, want a cancellation and a lease", errs)
		}
		if took := time.Since(p.start); took < ttl || took > ttl+100*ms {
			t.Errorf("it took %v, want the first poll after the expiry at %v", took, ttl)
		}
	})
}

func TestLeaseWaitersTellAHolderFromAnOutage(t *testing.T) {
	for name, test := range map[string]struct {
		fault    func(string) (time.Duration, error)
		retry    time.Duration
		want, no error
	}{
		"held":                 {instant, 100 * ms, txlock.ErrNotAcquired, txlock.ErrUnavailable},
		"held, with few polls": {instant, time.Minute, txlock.ErrNotAcquired, txlock.ErrUnavailable},
		"silent":               {silent, 100 * ms, txlock.ErrUnavailable, txlock.ErrNotAcquired},
		"reset":                {reset, 100 * ms, txlock.ErrUnavailable, txlock.ErrNotAcquired},
	} {
		t.Run(name, func(t *testing.T) {
			withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
				holdElsewhere(t, p)
				wait := lineUp(4, func(i int) error {
					timeout := time.Duration(10-2*i) * time.Second // Those behind give up first.
					_, err := store.Lock(t.Context(), leaseKey, lease.Timeout(timeout), lease.RetryEvery(test.retry))
					if took := time.Since(p.start); took > timeout+1200*ms {
						t.Errorf("Timeout(%v) took %v", timeout, took)
					}
					return err
				})
				p.locked(func() { p.before = test.fault })
				for i, err := range wait() {
					if !errors.Is(err, test.want) || errors.Is(err, test.no) {
						t.Errorf("waiter %d got %v, want %v", i, err, test.want)
					}
				}
			})
		})
	}
}

func TestLeaseThatIsGrantedToACallerWhoHasLeftIsReleased(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		p.after = only("take", func(string) (time.Duration, error) { return 2 * time.Second, nil })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := store.Lock(ctx, leaseKey); !errors.Is(err, txlock.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
		time.Sleep(2 * time.Second)
		if got, want := p.arrived("release"), seconds(2); !slices.Equal(got, want) {
			t.Errorf("released at %v, want %v", got, want)
		}
	})
}
