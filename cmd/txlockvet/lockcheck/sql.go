package lockcheck

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

// checkHandWritten finds hand-written locks that cannot work.
func (c *checker) checkHandWritten(call *ast.CallExpr) {
	s, ok := statementOf(c.info, call)
	if !ok {
		return
	}
	query, ok := c.values.text(s.query)
	if !ok {
		return
	}
	// The code does not say which engine it is for, so both readings must agree.
	lock := lockOf(postgresToken, query)
	if lock != lockOf(mysqlToken, query) {
		return
	}
	pool := types.ExprString(s.handle)
	switch {
	case s.onPool && lock.scope == sessionScope && !c.values.hasSingleConnection:
		c.report(call, "%s on the pool %s locks an unknown connection: other callers get that connection and its lock, "+
			"and the unlock may go to another; take it on one connection, or use txlock's Locker.Do", lock.name, pool)
	case s.onPool && lock.scope == transactionScope:
		c.report(call, "%s on the pool %s is released as soon as the statement ends; "+
			"run it in the transaction that does the work, or use txlock's Locker.Transact", lock.name, pool)
	case s.isExec && lock.onlyTries:
		c.report(call, "Exec drops the answer of %s, so the code goes on when somebody else has the lock; scan the answer, and stop if it is false", lock.name)
	}
}

// A scope says how long a lock lasts.
type scope uint8

const (
	transactionScope scope = iota + 1
	sessionScope
)

// A sqlLock is the lock that a statement takes. The zero value is no lock.
type sqlLock struct {
	name      string
	scope     scope
	onlyTries bool // the statement's answer is the only sign that the lock was busy
}

// A token is a comment, quoted text, a word or a single character.
var (
	postgresToken = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|e'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|` + common)
	mysqlToken    = regexp.MustCompile(`(?s)(?:--|#)[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|` + common)

	comment          = regexp.MustCompile(`^(--|#.|/\*)`)
	dollarQuote      = regexp.MustCompile(`\$[a-z_]\w*\$`)
	identifier       = regexp.MustCompile("^[\\pL_\"`]")
	advisoryFunction = regexp.MustCompile(`^(pg_(try_)?advisory(_xact)?_lock(_shared)?|get_lock)$`)
	lockingClause    = regexp.MustCompile(`\b(for (no key )?update|for (key )?share|lock in share mode)\b`)
)

const common = "`[^`]*`|" + `\$\$.*?\$\$|[\pL\pN_.$:@]+|\S`

// harmless are the keywords and functions that may stand before a parenthesis
// in a statement that certainly does not write.
const harmless = `select from where and or not in exists any all as on using join lateral values by over filter materialized
	when then else between like limit offset cast extract count sum min max avg coalesce nullif greatest least
	lower upper concat now current_timestamp date_add date_sub unnest array row hashtext hashtextextended`

// lockOf returns the lock that query takes, if it is one SELECT that certainly
// does nothing else. A statement that locks and writes is complete in itself.
func lockOf(token *regexp.Regexp, query string) sqlLock {
	query = strings.ToLower(query)
	tokens := slices.DeleteFunc(token.FindAllString(query, -1), comment.MatchString)
	for len(tokens) > 0 && tokens[len(tokens)-1] == ";" {
		tokens = tokens[:len(tokens)-1]
	}
	// A regular expression cannot find the end of $tag$…$tag$.
	if len(tokens) < 2 || !among(tokens[0], "select with do (") || dollarQuote.MatchString(query) {
		return sqlLock{}
	}
	var lock sqlLock
	var words []string
	for i := 0; i < len(tokens); i++ {
		name, isCall := strings.TrimPrefix(tokens[i], "pg_catalog."), i+1 < len(tokens) && tokens[i+1] == "("
		switch {
		case isCall && advisoryFunction.MatchString(name):
			// Its arguments only compute the key.
			end := closing(tokens, i+1)
			lock = advisoryLock(name, tokens[i:end])
			lock.onlyTries = lock.onlyTries && i == 1 && end == len(tokens)-1
			i = end
		case name == ";", among(name, "insert delete merge into"), name == "update" && !among(tokens[i-1], "for key"):
			return sqlLock{}
		case isCall && identifier.MatchString(name) && !among(name, harmless):
			return sqlLock{} // The function may write, or unlock.
		case !strings.ContainsAny(name, "'\"`$"):
			words = append(words, name)
		}
	}
	if clause := lockingClause.FindString(strings.Join(words, " ")); clause != "" && lock.scope == 0 {
		return sqlLock{name: strings.ToUpper(clause), scope: transactionScope}
	}
	return lock
}

// advisoryLock describes a call, given without its closing parenthesis.
func advisoryLock(function string, call []string) sqlLock {
	switch {
	case function == "get_lock":
		return sqlLock{"GET_LOCK", sessionScope, slices.Equal(call[len(call)-2:], []string{",", "0"})}
	case strings.Contains(function, "_xact_"):
		return sqlLock{function, transactionScope, strings.Contains(function, "_try_")}
	}
	return sqlLock{function, sessionScope, strings.Contains(function, "_try_")}
}

// closing returns the index of the parenthesis that closes the one at open, or
// len(tokens).
func closing(tokens []string, open int) int {
	depth := 0
	for i := open; i < len(tokens); i++ {
		switch tokens[i] {
		case "(":
			depth++
		case ")":
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(tokens)
}
