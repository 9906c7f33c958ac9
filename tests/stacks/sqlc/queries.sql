-- name: Balance :one
SELECT balance FROM accounts WHERE id = $1;

-- name: SetBalance :exec
UPDATE accounts SET balance = $2 WHERE id = $1;
