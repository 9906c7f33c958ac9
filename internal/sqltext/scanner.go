// Package sqltext reads users' SQL, as far as locking depends on it. It follows
// a query's clauses, tables and subqueries but not its expressions, and doubt
// gives the safe answer.
package sqltext

import (
	"strings"

	"github.com/txlock/txlock/internal/lock"
)

type kind uint8

const (
	end         kind = iota
	word             // a keyword, a bare name or a number
	quoted           // a quoted name
	member           // a dot and a bare name, which is never a keyword there
	literal          // a string
	variable         // MySQL's @name and @@name
	symbol           // one byte of punctuation
	group            // parentheses or brackets, and what is in them
	conditional      // the start of a comment that MySQL or MariaDB may execute
	invalid          // an unterminated quote or comment, or a byte that is never SQL
)

type token struct {
	kind kind
	text string
}

// is reports whether t is the given upper-case keyword.
func (t token) is(keyword string) bool {
	return t.kind == word && len(t.text) == len(keyword) && strings.EqualFold(t.text, keyword)
}

func (t token) isSymbol(c byte) bool { return t.kind == symbol && t.text[0] == c }

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

// words is a set of upper-case words.
type words map[string]bool

func wordsOf(list string) words {
	set := words{}
	for w := range strings.FieldsSeq(list) {
		set[w] = true
	}
	return set
}

func (t token) in(set words) bool {
	var upper [32]byte
	if t.kind != word || len(t.text) > len(upper) {
		return false
	}
	for i := range len(t.text) {
		c := t.text[i]
		if 'a' <= c && c <= 'z' {
			c -= 'a' - 'A'
		}
		upper[i] = c
	}
	return set[string(upper[:len(t.text)])]
}

// reading says in which quotes a backslash escapes the next byte. Session
// settings change that, and the library cannot see them.
type reading struct{ single, double bool }

var (
	// The default, NO_BACKSLASH_ESCAPES and ANSI_QUOTES.
	mysqlReadings = []reading{{true, true}, {false, false}, {true, false}}
	// The default, and standard_conforming_strings = off.
	postgresReadings = []reading{{false, false}, {true, false}}
)

// readings returns the ways in which a server may read query, the default first.
func readings(query string, d lock.Dialect) []reading {
	all := postgresReadings
	if d.Family() == lock.MySQL {
		all = mysqlReadings
	}
	if d == lock.SQLite || !strings.Contains(query, `\`) {
		return all[:1]
	}
	return all
}

// scanner yields the tokens of a text, without white space and comments.
type scanner struct {
	text    string
	pos     int // the end of the last token
	family  lock.Dialect
	escapes reading
}

func (s *scanner) take(k kind, n int) token {
	s.pos += n
	return token{k, s.text[s.pos-n : s.pos]}
}

// enclosed takes a token whose length is n, or -1 if it never ends.
func (s *scanner) enclosed(k kind, n int) token {
	if n < 0 {
		return s.take(invalid, len(s.text)-s.pos)
	}
	return s.take(k, n)
}

func (s *scanner) next() token {
	mysql, postgres := s.family == lock.MySQL, s.family == lock.Postgres
	for s.pos < len(s.text) {
		rest := s.text[s.pos:]
		switch c := rest[0]; {
		case c == ' ' || '\t' <= c && c <= '\r':
			s.pos++
		case c == '$' && postgres:
			return s.dollar(rest)
		case c|0x20 == 'e' && postgres && strings.HasPrefix(rest[1:], "'"):
			return s.enclosed(literal, escapeStringLength(rest))
		case inWord(c):
			return s.take(word, wordLength(rest))
		case c == '.' && len(rest) > 1 && isLetter(rest[1]):
			return s.take(member, 1+nameLength(rest[1:]))
		case c == '\'':
			return s.enclosed(literal, quoteLength(rest, 1, c, s.escapes.single))
		case c == '"':
			return s.enclosed(quoted, quoteLength(rest, 1, c, s.escapes.double))
		case c == '`' && !postgres:
			return s.enclosed(quoted, quoteLength(rest, 1, c, false))
		case c == '[' && s.family == lock.SQLite:
			return s.enclosed(quoted, through(rest, 1, "]"))
		case c == '@' && mysql:
			return s.take(variable, variableLength(rest))
		case c == '#' && mysql, strings.HasPrefix(rest, "--") && (!mysql || len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f):
			s.pos += lineLength(rest, postgres)
		case mysql && (strings.HasPrefix(rest, "/*!") || strings.HasPrefix(rest, "/*M!")):
			return s.take(conditional, len(rest)-len(strings.TrimLeft(rest[strings.IndexByte(rest, '!')+1:], digits)))
		case strings.HasPrefix(rest, "/*"):
			n := commentLength(rest, postgres)
			if n < 0 {
				return s.enclosed(invalid, n)
			}
			s.pos += n
		case c == '\\' || c == 0:
			return s.take(invalid, 1)
		default:
			return s.take(symbol, 1)
		}
	}
	return token{}
}

const digits = "0123456789"

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }
func inWord(c byte) bool   { return isLetter(c) || isDigit(c) || c == '$' }

// wordLength measures a word. A keyword can touch the number before it, as in
// 1.0UNION, so a number ends where the servers end it.
func wordLength(text string) int {
	if !isDigit(text[0]) {
		return nameLength(text)
	}
	rest := strings.TrimLeft(text, digits)
	rest = strings.TrimLeft(strings.TrimPrefix(rest, "."), digits)
	if len(rest) > 1 && rest[0]|0x20 == 'e' && isDigit(rest[1]) {
		rest = strings.TrimLeft(rest[1:], digits)
	}
	return len(text) - len(rest)
}

func nameLength(text string) int {
	n := 0
	for n < len(text) && inWord(text[n]) {
		n++
	}
	return n
}

func variableLength(text string) int {
	n := 1
	for n < len(text) && (text[n] == '@' || text[n] == '.' || inWord(text[n])) {
		n++
	}
	return n
}

// dollar takes PostgreSQL's $tag$ string, or the sign of a parameter.
func (s *scanner) dollar(text string) token {
	n := 1
	for n < len(text) && (isLetter(text[n]) || n > 1 && isDigit(text[n])) {
		n++
	}
	if n == len(text) || text[n] != '$' {
		return s.take(symbol, 1)
	}
	return s.enclosed(literal, through(text, n+1, text[:n+1]))
}

// through measures text up to the end of the first closer after from.
func through(text string, from int, closer string) int {
	i := strings.Index(text[from:], closer)
	if i < 0 {
		return -1
	}
	return from + i + len(closer)
}

// quoteLength measures text up to the quote that closes it. A doubled quote does not.
func quoteLength(text string, from int, quote byte, escapes bool) int {
	for i := from; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && escapes, c == quote && i+1 < len(text) && text[i+1] == quote:
			i++
		case c == quote:
			return i + 1
		}
	}
	return -1
}

// escapeStringLength measures PostgreSQL's E'…', which goes on, escapes and
// all, in a string that starts on a later line.
func escapeStringLength(text string) int {
	n := quoteLength(text, 2, '\'', true)
	for i, newLine := n, false; 0 < i && i < len(text); {
		switch c := text[i]; {
		case c == ' ' || '\t' <= c && c <= '\r':
			i, newLine = i+1, newLine || c == '\n' || c == '\r'
		case strings.HasPrefix(text[i:], "--"):
			i += lineLength(text[i:], true)
		case c == '\'' && newLine:
			n = quoteLength(text, i+1, c, true)
			i, newLine = n, false
		default:
			return n
		}
	}
	return n
}

func lineLength(text string, endsAtReturn bool) int {
	for i := range len(text) {
		if c := text[i]; c == '\n' || c == 0 || c == '\r' && endsAtReturn {
			return i
		}
	}
	return len(text)
}

func commentLength(text string, nests bool) int {
	if !nests {
		return through(text, 2, "*/")
	}
	for i, depth := 0, 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			i, depth = i+1, depth+1
		case "*/":
			if i, depth = i+1, depth-1; depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}
