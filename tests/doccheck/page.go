// Package doccheck checks the manual: that its Go snippets compile, and that
// its relative links lead somewhere. Its tests run it on README.md,
// CONTRIBUTING.md and docs/.
//
// A go block holds top-level declarations, statements of a function that
// returns an error, or both. It may use ctx, key, db, tx, locker, store, mock
// and t without declaring them, and common packages without importing them. A
// first line of "// sqlx" or "// GORM" gives db, tx and locker that adapter's
// types, and "// pgx" gives pool, tx and locker. Unused variables are allowed.
// Blocks are compiled in the tests module, whose go.mod must have what they use.
package doccheck

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// page is a Markdown file.
type page struct {
	path     string
	snippets []snippet
	links    []excerpt
	anchors  map[string]bool
}

// excerpt is text and the line on which it starts.
type excerpt struct {
	line int
	text string
}

var (
	fence       = regexp.MustCompile("^\\s*(`{3,})\\s*(\\w*)")
	heading     = regexp.MustCompile(`^#{1,6}\s+(.*)`)
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|^\[[^^\]]+\]:\s+(\S+)`)
	punctuation = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

func readPage(path string) (page, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return page{}, err
	}
	p := page{path: path, anchors: make(map[string]bool)}
	var opening []string
	var block excerpt
	for i, line := range strings.Split(strings.ReplaceAll(string(content), "\r\n", "\n"), "\n") {
		marker := fence.FindStringSubmatch(line)
		switch {
		case opening == nil && marker != nil:
			opening, block = marker, excerpt{line: i + 2}
		case opening == nil:
			p.readProse(excerpt{i + 1, line})
		case marker == nil || len(marker[1]) < len(opening[1]):
			block.text += line + "\n"
		default:
			if strings.EqualFold(opening[2], "go") {
				p.snippets = append(p.snippets, snippet{path, block})
			}
			opening = nil
		}
	}
	if opening != nil {
		return page{}, fmt.Errorf("%s:%d: the code block is never closed", path, block.line-1)
	}
	return p, nil
}

func (p *page) readProse(prose excerpt) {
	if title := heading.FindStringSubmatch(prose.text); title != nil {
		// As GitHub makes them, with a number for a repeated heading.
		slug := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(strings.TrimSpace(title[1])), ""), " ", "-")
		anchor := slug
		for n := 1; p.anchors[anchor]; n++ {
			anchor = slug + "-" + strconv.Itoa(n)
		}
		p.anchors[anchor] = true
	}
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose.text, ""), -1) {
		p.links = append(p.links, excerpt{prose.line, match[1] + match[2]})
	}
}

// brokenLinks returns a "file:line: problem" for each.
func (p *page) brokenLinks() (problems []string) {
	for _, l := range p.links {
		if err := p.follow(l.text); err != nil {
			problems = append(problems, fmt.Sprintf("%s:%d: link %s: %v", p.path, l.line, l.text, err))
		}
	}
	return problems
}

func (p *page) follow(target string) error {
	u, err := url.Parse(target)
	if err != nil || u.IsAbs() {
		return err
	}
	path := p.path
	if u.Path != "" {
		path = filepath.Join(filepath.Dir(p.path), u.Path)
	}
	if _, err := os.Stat(path); err != nil || u.Fragment == "" || filepath.Ext(path) != ".md" {
		return err
	}
	linked, err := readPage(path)
	if err == nil && !linked.anchors[u.Fragment] {
		return fmt.Errorf("%s has no such heading", filepath.Base(path))
	}
	return err
}
