package sqldriver

import "github.com/txlock/txlock/internal/lock"

// explainUnexpected replaces err if it is sqlmock's refusal of a lock. The engines
// take an unknown error for a broken connection, and closing the mock's would hide
// the missing expectation behind a "bad connection".
func explainUnexpected(err error) error {
	cause := err
	if f := lock.FailureOf(err); f != nil {
		cause = f.Err
	}
	if !TurnedAwayByMock(cause) {
		return err
	}
	return &lock.Failure{Err: cause, Reason: "the mock does not expect this lock; declare it with package txlocktest, or open the mock with txlocktest.Fake"}
}
